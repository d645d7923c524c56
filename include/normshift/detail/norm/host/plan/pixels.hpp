// Decides whether a call takes the kernel for statistics by pixel, and shapes its blocks.
#pragma once

#include "../../../core/launch_types.hpp"
#include "../../device/pixels/parameters.hpp"
#include "sample_axes.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct pixel_plan {
  pixel_parameters parameters;
  launch_shape shape;
  final_sum_layout final_sums;
  int64_t workspace_bytes = 0;
};

inline launch_needs needs_by_pixel(const norm_request& request) {
  launch_needs needs = needs_in_registers(request);
  bool differ = (needs.features & (feature::sums_dz | feature::sums_dx)) != 0;
  for (const auto& matrix : request.channels.matrices) differ |= matrix.data != nullptr && matrix.row_stride != 0;
  needs.features |= only_if(differ, feature::sample_matrices);
  return needs;
}

/// The request must be valid, and have no padding.
inline bool suits_pixel_kernel(const norm_request& request, bool is_general) {
  const options& chosen = request.options;
  const tensor_desc& x = request.x();
  const int64_t most_channels = int64_t{most_pixel_threads(request.backward, is_general)} *
                                held_patches(request.backward, is_general, request.element_bytes) *
                                patch_side(request.element_bytes);
  return x.sizes[1] / request.groups <= most_channels && request.elements() > 0 &&
         request.elements() == request.samples() * x.sizes[1] && request.samples() <= max_packed_count &&
         x.sizes[1] <= max_packed_count && x.sizes[1] > request.groups && chosen.plan_variant == 0 &&
         (chosen.schedule == schedule::automatic || chosen.schedule == schedule::block);
}

/// No patch may reach over a join, and x and x2 must have their lines along the same axis.
inline bool can_join_patches(const norm_request& request, const sample_layout& pixels) {
  const auto has_lines_of_pixels = [&](int which) {
    return pixels.axes[0].steps[which].stride == request.element_bytes;
  };
  const int64_t ends = request.join | (request.groups > 1 ? request.x().sizes[1] / request.groups : 0);
  return request.join == 0 ||
         (ends % patch_side(request.element_bytes) == 0 &&
          (!request.touches(x2_operand) || has_lines_of_pixels(x_operand) == has_lines_of_pixels(x2_operand)));
}

/// A block by pixel loads, reduces and stores in turn, and only many waves of them overlap that. Small groups load
/// ahead, which makes a forward of few waves up to 30% faster. A single wave loses only to a slow activation.
inline bool has_few_waves_of_pixels(const norm_request& request) {
  const int64_t channels = request.x().sizes[1];
  const int64_t bytes = request.elements() * request.element_bytes;
  const int64_t least_bytes = request.own.identity || request.own.relu ? 8 << 20 : 0;
  return !request.backward && !request.options.batch_invariant && request.element_bytes == 2 && channels >= 256 &&
         channels % 8 == 0 && bytes > least_bytes && bytes <= 32 << 20;
}

/// Whether channels-last pixels are better taken as the rows of small groups, where those suit. `lean` is the faster
/// build of those.
inline bool prefers_small_groups(const norm_request& request, const stage_choice& lean) {
  const stage_set used = request.stages();
  if (request.x().strides[1] != 1 || ((used & matrix_stages) != 0 && (used & masking_stages) == 0)) return false;
  if ((used & ~lean.possible) == 0 && !lean.has_operands() && has_few_waves_of_pixels(request)) return true;
  return (request.groups > 1 && !request.needs_fusing_build()) ||
         (used & set_of<stages_of_z> & ~set_of<own_stage>) != 0 || request.own.tensors != 0;
}

/// Nothing here may depend on the batch, for the sake of `batch_invariant`.
inline void shape_pixel_block(const norm_request& request, bool is_general, pixel_tiling& tiling) {
  const int64_t across = ceil_div(tiling.channels, patch_side(request.element_bytes));
  const tensor_desc& x = request.x();
  tiling.members_first = x.rank == 2 || x.strides[1] <= x.strides[x.rank - 1];
  tiling.members =
      static_cast<int>(ceil_div(across, held_patches(request.backward, is_general, request.element_bytes)));
  // Four neighbouring threads make a sector. Neighbouring patches are 10 to 30% faster with two sectors, and small
  // blocks wait 3% less at their barriers, unless each leaves a share of dgamma.
  if (tiling.members_first) tiling.members = static_cast<int>((std::min)(round_up(tiling.members, 4), across));
  const int threads = tiling.members_first && !request.backward ? 128 : 256;
  const int wanted = (std::max)(tiling.members_first ? 4 : 8, threads / tiling.members);
  const int patches = (std::min)(wanted, most_pixel_threads(request.backward, is_general) / tiling.members);
  tiling.patches = patches > 4 ? patches / 4 * 4 : patches;
  tiling.neighbours = make_divisor<uint32_t>(tiling.members_first ? tiling.members : tiling.patches);
}

/// The pitches keep neighbouring threads in different banks.
inline pixel_memory lay_out_pixel_memory(const norm_request& request, bool is_general, const pixel_tiling& tiling) {
  const int side = patch_side(request.element_bytes);
  const int real = statistic_bytes(request.element_bytes);
  pixel_memory memory;
  memory.patch_pitch = tiling.members | 1;
  memory.pixel_pitch = static_cast<int>(round_up(int64_t{memory.patch_pitch} * tiling.patches, 8)) + 2;
  memory.padded_channels = tiling.members * held_patches(request.backward, is_general, request.element_bytes) * side;
  memory.partials = 3 * real * memory.padded_channels;
  const auto partial_bytes = static_cast<int>(round_up((request.backward ? 2 : 3) * real, pack_bytes));
  memory.results = memory.partials + partial_bytes * side * memory.pixel_pitch;
  memory.shares = memory.results + 2 * real * side * tiling.patches;
  memory.bytes = memory.shares;
  if (request.gradients.of_parameters()) memory.bytes += 2 * real * tiling.patches * (memory.padded_channels + 1);
  return memory;
}

/// Forward has a block for each tile. Backward has one wave of them, as far as the workspace has room for their shares.
inline int64_t count_pixel_splits(const norm_request& request, const pixel_tiling& tiling, int64_t resident) {
  const int64_t tiles = ceil_div(tiling.all_patches, tiling.patches);
  if (!request.gradients.of_parameters()) return tiles;
  const int64_t split_bytes = request.x().sizes[1] * 2 * statistic_bytes(request.element_bytes);
  const auto room = static_cast<int64_t>(workspace_bound(request)) - workspace_alignment;
  const int64_t splits = std::max<int64_t>(1, (std::min)(resident / request.groups, room / split_bytes));
  return ceil_div(tiles, std::min<int64_t>(ceil_div(tiles, splits), chunk_steps));
}

/// Empty if the device or the workspace is too small.
inline std::optional<pixel_plan> plan_pixels(const norm_request& request, const sample_layout& pixels, bool is_general,
                                             const launch_limits& limits) {
  const int side = patch_side(request.element_bytes);
  pixel_plan plan;
  pixel_parameters& parameters = plan.parameters;
  pixel_tiling& tiling = parameters.tiling;
  tiling.channels = static_cast<int>(request.x().sizes[1] / request.groups);
  tiling.groups = make_divisor<uint32_t>(request.groups);
  tiling.axes = pixels.count;
  tiling.line_pixels = static_cast<int>(pixels.axes[0].size);
  for (int axis = 0; axis + 1 < max_pixel_axes; ++axis)
    tiling.sizes[axis] = make_divisor<uint32_t>(ceil_div(pixels.axes[axis].size, axis == 0 ? side : 1));
  tiling.all_patches = static_cast<int>(request.samples() / tiling.line_pixels * tiling.sizes[0].value);
  shape_pixel_block(request, is_general, tiling);
  parameters.memory = lay_out_pixel_memory(request, is_general, tiling);
  const auto threads = static_cast<int>(round_up(int64_t{tiling.members} * tiling.patches, warp_size));
  tiling.staging = static_cast<int>(round_up(parameters.memory.bytes, pack_bytes));
  parameters.memory.bytes = tiling.staging + threads * side * side * request.element_bytes;
  const int resident = resident_blocks(limits.device, limits.kernel, threads, parameters.memory.bytes);
  if (resident == 0) return {};
  const int64_t splits = count_pixel_splits(request, tiling, int64_t{resident} * limits.device.sms);
  tiling.splits = static_cast<int>(splits);
  tiling.subwarp_log2 = subwarp_job(threads, int64_t{tiling.patches} * side, tiling.members, side).subwarp_log2;
  plan.shape = {splits * request.groups, threads, parameters.memory.bytes};

  const bool sums = request.gradients.of_parameters();
  plan.final_sums = lay_out_final_sums(1, request.x().sizes[1], splits, {sums, false, false});
  if (sums) {
    plan.workspace_bytes = plan.final_sums.pairs * 2 * statistic_bytes(request.element_bytes) + workspace_alignment;
    parameters.share_subwarp_log2 = subwarp_job(threads, tiling.channels, tiling.patches, side).subwarp_log2;
  }
  if (plan.shape.blocks > int32_limit || plan.workspace_bytes > static_cast<int64_t>(workspace_bound(request)))
    return {};
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
