// Cuts a small group into lines, one for each of its member threads.
#pragma once

#include "../../device/small_groups/parameters.hpp"
#include "problem.hpp"

#include <optional>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct group_axis {
  int64_t size = 1;
  axis_step steps[operand_count];
};

struct group_shape {
  group_axis axes[max_group_axes]; ///< Innermost first.
  int axis_count = 0;
  int64_t channels = 1;
  int64_t elements = 1;
  int64_t channel_period = 1;
  bool channels_last = false; ///< In some operand, so that a pixel goes on in the next group.

  int blocks = 1; ///< That share the group. All the rest describes the part of one.

  // The cut.
  bool joins_halves = false; ///< A line is half a pack from each of two pixels.
  int line_axis = 0;
  int64_t members = 0;
  int lanes = 0; ///< In each warp.
  int warps = 0;
  int most_warps = 0;      ///< In a block.
  bool takes_packs = true; ///< Each line of each operand is an aligned pack.
  double instructions = 0; ///< For a pack's worth of elements, roughly.

  [[nodiscard]] int warp_groups() const { return warp_size / lanes; }
  [[nodiscard]] int all_warps() const { return warps * blocks; }
  [[nodiscard]] int merging_levels() const {
    return all_warps() > most_warps_in_turn ? ceil_log2((std::min)(all_warps(), +warp_size)) : 0;
  }
};

/// Axes are in the order of x, except that the channels come first if they do in any operand.
NORMSHIFT_OUT_OF_LINE inline group_shape find_group_axes(const norm_request& request) {
  const tensor_desc& x = request.x();
  group_shape shape;
  shape.channels = x.sizes[1] / request.groups;
  const axis_order spatial = row_axes_by_stride(request);
  for (const int which : request.touched()) {
    const int64_t stride = stride_bytes(request, which, 1);
    shape.channels_last |=
        stride != 0 && (spatial.count == 0 || stride < stride_bytes(request, which, spatial.axes[0]));
  }
  const auto append = [&](int axis, int64_t size) {
    if (axis == 1) shape.channel_period = shape.elements;
    shape.elements *= size;
    if (size == 1) return;
    group_axis next = {size, {}};
    bool continues = shape.axis_count > 0;
    group_axis& last = shape.axes[(std::max)(0, shape.axis_count - 1)];
    for (const int which : request.touched()) {
      next.steps[which] = step_of(request, which, axis);
      continues &= next.steps[which].continues(last.steps[which], last.size);
    }
    if (continues) {
      last.size *= size;
    } else {
      shape.axes[shape.axis_count++] = next;
    }
  };
  if (shape.channels_last) append(1, shape.channels);
  for (int i = 0; i < spatial.count; ++i) append(spatial.axes[i], x.sizes[spatial.axes[i]]);
  if (!shape.channels_last) append(1, shape.channels);
  return shape;
}

/// Where a group has half a pack of each pixel, the first two axes can be taken as one.
NORMSHIFT_OUT_OF_LINE inline bool join_halves(const norm_request& request, group_shape& shape) {
  group_axis* const axes = shape.axes;
  // What the pointers allow would change the order of the sums.
  if (shape.axis_count < 2 || axes[0].size * request.element_bytes != half_pack_bytes ||
      request.options.batch_invariant || request.upsamples() || request.converts_dy())
    return false;
  for (const int which : request.touched()) {
    int64_t bits = pack_lead(base_of(request, which)) | stride_bytes(request, which, 0);
    if (request.groups > 1) bits |= shape.channels * stride_bytes(request, which, 1);
    for (int axis = 1; axis < shape.axis_count; ++axis) bits |= axes[axis].steps[which].stride;
    if (bits % half_pack_bytes != 0 || axes[0].steps[which].stride != request.element_bytes) return false;
  }
  axes[1].size *= axes[0].size;
  std::copy(axes + 1, axes + shape.axis_count--, axes);
  return shape.joins_halves = true;
}

/// The neighbouring bytes of an operand that a warp reaches with one instruction.
NORMSHIFT_OUT_OF_LINE inline int64_t run_of_warp(const norm_request& request, const group_shape& cut, int which) {
  const int64_t line_elements = pack_bytes / request.element_bytes;
  const group_axis& along = cut.axes[cut.line_axis];
  int64_t run = cut.joins_halves ? half_pack_bytes : request.element_bytes;
  if (!cut.joins_halves && along.steps[which].stride == run)
    run *= (std::min)(along.size, line_elements * (cut.line_axis == 0 ? cut.lanes : 2));
  int64_t lanes = cut.lanes;
  for (int axis = 0; axis < cut.axis_count; ++axis) {
    const group_axis& each = cut.axes[axis];
    const int64_t taken = (std::min)(lanes, axis == cut.line_axis ? ceil_div(each.size, line_elements) : each.size);
    if (axis != cut.line_axis && each.steps[which].stride == run) run *= taken;
    lanes /= taken;
  }
  const bool meets_next_group = request.groups == 1 ? cut.joins_halves && along.steps[which].stride == run
                                                    : cut.channels * stride_bytes(request, which, 1) == run;
  return meets_next_group ? run * cut.warp_groups() : run;
}

inline constexpr int fewest_step_instructions = 150;

/// The instructions of a step, roughly as counted in the SASS, over the lanes that have work. A run that is shorter
/// than a sector counts as the instructions that would take as long.
inline double instructions_of(const norm_request& request, const group_shape& cut) {
  const int between_warps = cut.merging_levels() > 0 ? 70 : 20 + 10 * cut.warps;
  int64_t step = fewest_step_instructions + 8 * ceil_log2(cut.lanes) + (cut.warps > 1 ? between_warps : 0);
  for (const int which : request.touched()) {
    const int64_t spacing = cut.axes[cut.line_axis].steps[which].stride;
    if (spacing == 0) continue;
    step += !cut.joins_halves && spacing != request.element_bytes ? 40 : 0;
    step += (request.writes(which) ? 120 : 30) *
            (sector_bytes / (std::min)(run_of_warp(request, cut, which), +sector_bytes) - 1);
  }
  return static_cast<double>(step * cut.warps * pack_bytes * warp_size) /
         static_cast<double>(cut.warp_groups() * cut.elements * request.element_bytes);
}

NORMSHIFT_OUT_OF_LINE inline group_operand make_group_operand(const norm_request& request, const group_shape& group,
                                                              int which) {
  const int line_steps = group.joins_halves ? 2 : pack_bytes / request.element_bytes;
  group_operand layout;
  layout.sample_stride = stride_bytes(request, which, 0);
  layout.group_stride = request.groups * group.blocks > 1 ? group.channels * stride_bytes(request, which, 1) : 0;
  int64_t strides = layout.sample_stride | layout.group_stride;
  for (int axis = 0; axis < group.axis_count; ++axis) {
    const axis_step step = group.axes[axis].steps[which].by_lines(axis == group.line_axis ? line_steps : 1);
    strides |= layout.strides[axis] = step.stride;
    layout.repeats.set(axis, step.repeat_log2);
  }
  const group_axis& along = group.axes[group.line_axis];
  layout.lines = make_line_layout(origin_of(request, which), span_bytes(request, which), along.steps[which].stride,
                                  request.element_bytes, strides | along.size * request.element_bytes,
                                  along.steps[which].repeat_log2);
  if (group.joins_halves)
    layout.lines = {layout.lines.base, request.element_bytes, 0, line_access::halves, 0, along.steps[which].stride};
  return layout;
}

inline bool may_fit_blocks(const norm_request& request, const stage_choice& stages, int blocks) {
  const int64_t threads = most_group_threads(request.backward, request.element_bytes, true, stages);
  return request.elements() / (request.x().sizes[0] * request.groups * blocks) <=
         threads * pack_bytes / request.element_bytes;
}

/// Tries each axis for the lines, and each way to deal the members to warps. Empty if no block can hold the group.
inline std::optional<group_shape> shape_small_group(norm_request request, const stage_choice& stages, int blocks) {
  if (!may_fit_blocks(request, stages, blocks)) return {};
  request.groups *= blocks;
  const int element_bytes = request.element_bytes;
  const int most_warps = most_group_threads(request.backward, element_bytes, true, stages) / warp_size;
  group_shape cut = find_group_axes(request);
  cut.blocks = blocks;
  const int line_axes = join_halves(request, cut) ? 1 : cut.axis_count;
  std::optional<group_shape> best;
  for (cut.line_axis = 0; cut.line_axis < line_axes; ++cut.line_axis) {
    const group_axis& along = cut.axes[cut.line_axis];
    cut.members = cut.elements / along.size * ceil_div(along.size, pack_bytes / element_bytes);
    // Where lines run across the pixels, a warp takes neighbouring channels, of several groups if need be.
    const bool across_pixels = cut.channels_last && (cut.line_axis > 0 || cut.channels == 1);
    const int64_t fewest =
        ceil_div(cut.members, std::min<int64_t>(warp_size, across_pixels ? cut.channels : warp_size));
    const int64_t most =
        across_pixels ? fewest : (std::max)(fewest, std::min<int64_t>(+most_warps_in_turn, cut.members / 4));
    for (int64_t warps = fewest; warps <= std::min<int64_t>(most, most_warps); ++warps) {
      cut.warps = static_cast<int>(warps);
      cut.lanes = static_cast<int>(ceil_div(cut.members, warps));
      if (cut.merging_levels() > 0 && cut.warp_groups() > 1) break;
      cut.instructions = instructions_of(request, cut);
      if (!best || cut.instructions < best->instructions) best = cut;
    }
  }
  if (!best) return {};
  for (const int which : request.touched())
    best->takes_packs &= make_group_operand(request, *best, which).lines.access == line_access::packs;
  best->most_warps = most_group_threads(request.backward, element_bytes,
                                        best->takes_packs && !request.options.batch_invariant, stages) /
                     warp_size;
  if (best->warps > best->most_warps) return {};
  // Each member keeps to one side of a join, so no line may reach over it.
  const int64_t channel_stride = stride_bytes(request, x_operand, 1);
  const int64_t ends = request.join * channel_stride | best->channels * channel_stride;
  return request.join == 0 || (best->takes_packs && ends % pack_bytes == 0) ? best : std::nullopt;
}

/// In the smallest cluster that can hold the group in whole packs.
inline std::optional<group_shape> shape_for_cluster(const norm_request& request, const stage_choice& stages) {
  for (int blocks = 2; blocks <= most_group_blocks; ++blocks) {
    if (request.x().sizes[1] / request.groups % blocks != 0) continue;
    const std::optional<group_shape> group = shape_small_group(request, stages, blocks);
    if (group && group->takes_packs && group->merging_levels() > 0) return group;
  }
  return {};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
