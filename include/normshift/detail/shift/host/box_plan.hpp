// Shift for any strides. A box grows from one element, each time along the axis that gains most, until it fills its
// share of shared memory.
#pragma once

#include "../../core/device_limits.hpp"
#include "request.hpp"

#include <optional>
#include <utility>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

class box_planner {
public:
  box_planner(const shift_request& request, const shift_geometry& geometry, const device_limits& device)
      : geometry_(geometry), element_bytes_(request.element_bytes), budget_(shared_budget(device, boxes_an_sm)),
        most_elements_((std::max)(int64_t{4096}, element_count(request.source.desc) / (3 * int64_t{device.sms}))),
        source_bytes_(element_span(request.source.desc) * element_bytes_) {
    sort_by_stride(geometry.source, source_axes_);
    sort_by_stride(geometry.target, spread_axes_);
  }

  /// A halo that leaves no room is dropped, and channels that move then read the source itself.
  shift_box_plan plan(const shift_hint& hint) {
    const int64_t rows = reach_along(geometry_, hint, height_axis);
    const int64_t columns = reach_along(geometry_, hint, width_axis);
    const bool has_room = 2 * rows + 1 <= budget_ / (16 * element_bytes_) / (2 * columns + 1);
    halos_[height_axis] = has_room ? static_cast<int>(rows) : 0;
    halos_[width_axis] = has_room ? static_cast<int>(columns) : 0;
    if (!lay_out({{1, 1, 1, 1, 1}}, sample_axis)) halos_[height_axis] = halos_[width_axis] = 0;
    const layout by_samples = grow(sample_axis);
    const layout by_rows = grow(height_axis);
    return complete(by_rows.cost < by_samples.cost ? by_rows : by_samples);
  }

private:
  static constexpr int boxes_an_sm = 5;

  struct box_sizes {
    int along[max_rank];
  };

  struct layout {
    box_sizes box;
    int repeat_axis;
    int staged[max_rank];
    int pitches[max_rank];
    int merged_axes; ///< Of `source_axes_`, those that make one run.
    int run_bytes;
    int staged_bytes;
    double cost;
  };

  [[nodiscard]] layout grow(int repeat_axis) const {
    layout best = *lay_out({{1, 1, 1, 1, 1}}, repeat_axis);
    for (bool grew = true; std::exchange(grew, false);) {
      const box_sizes smaller = best.box;
      for (const int axis : source_axes_) {
        const int64_t size = geometry_.sizes[axis];
        if (smaller.along[axis] == size || (axis == sample_axis && repeat_axis != sample_axis)) continue;
        box_sizes box = smaller;
        box.along[axis] = static_cast<int>(ceil_div(size, ceil_div(size, 2 * int64_t{box.along[axis]})));
        const std::optional<layout> larger = lay_out(box, repeat_axis);
        if (!larger || (grew && larger->cost >= best.cost)) continue;
        best = *larger;
        grew = true;
      }
    }
    return best;
  }

  /// Empty if the box is too large.
  [[nodiscard]] std::optional<layout> lay_out(const box_sizes& box, int repeat_axis) const {
    layout laid = {box, repeat_axis, {1, 1, 1, 1, 1}, {}, 0, element_bytes_, 0, 0};
    int64_t extent = element_bytes_;
    int64_t elements = 1;
    double runs = 1;
    bool merges = true;
    for (const int axis : source_axes_) {
      const int64_t staged = std::min<int64_t>(geometry_.sizes[axis], box.along[axis] + 2 * halos_[axis]);
      const int64_t stride = geometry_.source.strides[axis] * element_bytes_;
      // Reading over a gap of a sector costs no more than stopping at it.
      merges &= staged == 1 || stride <= extent + sector_bytes;
      int64_t pitch = merges ? stride : extent + pack_bytes + ((stride - extent) & (pack_bytes - 1));
      pitch = staged == 1 ? 0 : pitch;
      extent += (staged - 1) * pitch;
      elements *= box.along[axis];
      if (extent > budget_ || box.along[axis] > shift_box_plan::longest_side) return {};
      laid.staged[axis] = static_cast<int>(staged);
      laid.pitches[axis] = static_cast<int>(pitch);
      if (merges) ++laid.merged_axes, laid.run_bytes = static_cast<int>(extent);
      runs *= merges ? 1 : static_cast<double>(staged);
    }
    laid.staged_bytes = static_cast<int>(round_up(extent + pack_bytes, pack_bytes));
    if (laid.staged_bytes + box.along[channel_axis] * int64_t{sizeof(box_move)} > budget_ || elements > most_elements_)
      return {};
    laid.cost = cost_of(laid, runs, static_cast<double>(elements));
    return laid;
  }

  /// For each element, as bytes moved. A run of the source costs about a sector more than its length, one of the target
  /// three, and ten instructions as much as a byte.
  [[nodiscard]] double cost_of(const layout& laid, double source_runs, double elements) const {
    constexpr double run_bytes = 32, target_run_bytes = 96, instruction_bytes = 0.1, item_instructions = 40,
                     channel_instructions = 100;
    const int* const box = laid.box.along;
    double target_run = element_bytes_;
    for (const int axis : spread_axes_) {
      if (box[axis] == 1) continue;
      if (axis == laid.repeat_axis || static_cast<double>(geometry_.target.strides[axis] * element_bytes_) > target_run)
        break;
      target_run *= box[axis];
    }
    const double items = elements / box[laid.repeat_axis];
    const auto busy_items = static_cast<double>(round_up(static_cast<int64_t>(items), shift_box_plan::threads / 4));
    const double instructions = busy_items * item_instructions + box[channel_axis] * channel_instructions;
    return (source_runs * (laid.run_bytes + run_bytes) + instructions * instruction_bytes) / elements +
           element_bytes_ * target_run_bytes / target_run;
  }

  [[nodiscard]] shift_box_plan complete(const layout& laid) const {
    shift_box_plan plan;
    plan.boxes = 1;
    for (int axis = 0; axis < max_rank; ++axis) {
      const int64_t boxes = ceil_div(geometry_.sizes[axis], laid.box.along[axis]);
      plan.axes[axis] = {laid.box.along[axis], halos_[axis], laid.staged[axis], laid.pitches[axis],
                         make_divisor<uint64_t>(boxes)};
      plan.boxes *= boxes;
    }
    plan.blocks = (std::min)(plan.boxes, int32_limit);
    plan.moves_offset = laid.staged_bytes;
    plan.shared_bytes = laid.staged_bytes + laid.box.along[channel_axis] * static_cast<int>(sizeof(box_move));

    plan.source_bytes = source_bytes_;
    plan.run_bytes = laid.run_bytes;
    plan.packs = static_cast<int>(ceil_div(laid.run_bytes + pack_bytes - element_bytes_, pack_bytes));
    plan.run_packs = make_divisor<uint32_t>(plan.packs);
    for (int i = laid.merged_axes; i < max_rank - 1; ++i) {
      const int axis = source_axes_[i];
      if (laid.staged[axis] == 1) continue;
      plan.run_axes[plan.run_axis_count++] = {geometry_.source.strides[axis] * element_bytes_, laid.pitches[axis],
                                              make_divisor<uint32_t>(laid.staged[axis])};
      plan.packs *= laid.staged[axis];
    }

    plan.repeat_axis = laid.repeat_axis;
    plan.spread = 1;
    for (int i = 0; i < 3; ++i) {
      const int axis = plan.spread_axes[i] = spread_axes_[i];
      const int size = axis == laid.repeat_axis ? 1 : laid.box.along[axis];
      if (i < 2) plan.spread_sizes[i] = make_divisor<uint32_t>(size);
      plan.spread *= size;
    }
    return plan;
  }

  const shift_geometry& geometry_;
  int element_bytes_;
  int budget_;
  int64_t most_elements_; // Leaves a few boxes for each SM.
  int64_t source_bytes_;
  int halos_[max_rank] = {};
  int source_axes_[max_rank - 1] = {width_axis, height_axis, channel_axis, sample_axis};
  int spread_axes_[3] = {width_axis, height_axis, channel_axis};
};

inline shift_box_plan plan_box_shift(const shift_request& request, const shift_geometry& geometry,
                                     const shift_hint& hint, const device_limits& device) {
  shift_box_plan plan = box_planner(request, geometry, device).plan(hint);
  plan.head = make_input_head(geometry.source.base, plan.source_bytes,
                              element_count(request.source.desc) * request.element_bytes);
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
