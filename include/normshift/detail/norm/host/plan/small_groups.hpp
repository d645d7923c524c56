// Decides whether a call takes the kernel for small groups, and shares its groups out among blocks.
#pragma once

#include "../../../core/launch_types.hpp"
#include "../shape/small_groups.hpp"
#include "batch_invariance.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct small_group_plan {
  group_shape group;
  launch_needs needs;
  int threads = 0;
  int tile_groups = 1;
  int tile_samples = 1;
  int64_t group_tiles = 1;
  int64_t splits = 1; ///< Of the batch.
  int steps = 1;
  int staging = 0;
  int plane_terms = 0;
  int plane_pitch = 0;
  int mbarriers = 0;
  int shared_bytes = 0;
  final_sum_layout final_sums;
  int64_t workspace_bytes = 0;

  [[nodiscard]] int64_t step_samples() const { return tile_samples * splits; }
  [[nodiscard]] int64_t blocks() const { return group_tiles * splits; }
};

/// Unless each line is whole planes of neighbouring channels.
inline bool sums_planes_across_lines(const norm_request& request, const group_shape& group) {
  const int64_t plane = group.elements / group.channels;
  const bool has_whole_planes = group.axis_count == 1 && (plane == 1 || group.channel_period == plane) &&
                                pack_bytes / request.element_bytes % plane == 0;
  return (request.gradients.of_dz() || request.gradients.of_dx()) && !has_whole_planes;
}

// Rough times in floors, from 170 shapes that were timed both ways on an H100. The choice for a batch invariant call
// must not depend on its batch, or on where that lies.

/// A member's start costs about as much as half a step, and the device takes some 2 MB in each.
inline double floors_in_registers(const norm_request& request, double instructions, bool takes_packs) {
  const bool invariant = request.wants_batch_invariance();
  const auto bytes = static_cast<double>(request.elements() * request.element_bytes);
  const double steps = invariant ? 4 : (std::max)(1.0, bytes / (2 << 20));
  return (request.backward ? 1.0 : 0.85) + instructions / (takes_packs || invariant ? 700 : 300) + 0.6 / steps;
}

/// A build with operands has fewer threads, and reads and sums its matrices element by element.
inline double floors_of_stages(const norm_request& request, const group_shape& group, const stage_choice& stages) {
  const feature_set needs = needs_in_registers(request).features;
  return (stages.has_operands() ? 0.2 : 0) + ((needs & feature::matrices) != 0 ? 0.4 : 0) +
         (sums_planes_across_lines(request, group) ? 1.2 : 0);
}

/// A tile pays for each column, so it is slow where those have few rows, and for each sample's share of dgamma.
inline double floors_on_tiles(const norm_request& request, const norm_problem& tiles) {
  const auto rows = static_cast<double>(tiles.rows);
  const double sums =
      tiles.has(feature::sums_affine) ? (std::min)(1.0, static_cast<double>(request.x().sizes[0]) / 2000) : 0;
  if (owns_pack_of_columns(tiles.walker))
    return (tiles.has(feature::transposed) ? 1.25 : 1.05) + (request.backward ? 14 : 5) / rows + sums;
  if (tiles.walker == walker_kind::planes) {
    const double ends = (tiles.has(feature::ragged) ? 0.55 : 0) + (tiles.has(feature::skewed_planes) ? 0.35 : 0);
    return 1 + ends + (request.backward ? 3.5 : 2.5) / rows + sums;
  }
  const int64_t plane = request.elements() / (request.x().sizes[0] * request.x().sizes[1]);
  const double filled = static_cast<double>(plane) / (rows * tiles.step_elements);
  return ((request.backward ? 2.2 : 1.8) + (tiles.has(feature::row_major) ? 2 : 6) / rows) / filled + sums;
}

/// The request must be valid. Empty for a call that takes tiles.
inline std::optional<group_shape> find_small_group(const norm_request& request, const stage_choice& stages,
                                                   compiled_walkers compiled) {
  const options& chosen = request.options;
  if (request.batch_norm || request.elements() == 0 || request.x().sizes[1] > int32_limit / 2 ||
      request.part.carry != nullptr || chosen.plan_variant != 0 ||
      (chosen.schedule != schedule::automatic && chosen.schedule != schedule::block) ||
      !small_group_build(request.backward, stages).serves(needs_in_registers(request)))
    return {};
  // Beyond planes of 16 elements tiles are as fast. Whether there are packs depends on where the batch lies.
  const bool may_take_cluster = request.elements() / 16 <= request.x().sizes[0] * request.x().sizes[1] &&
                                chosen.schedule == schedule::automatic && !chosen.batch_invariant;
  if (!may_take_cluster && !may_fit_blocks(request, stages, 1)) return {};
  const auto judge = [&](const norm_request& judged) {
    return floors_on_tiles(judged, make_geometry(judged, compiled).problem);
  };
  const double on_tiles = chosen.batch_invariant ? judge(one_aligned_sample(request)) : judge(request);
  // The search for a cut is a fifth of a call's time on the host.
  if (floors_in_registers(request, fewest_step_instructions, true) >= on_tiles) return {};

  std::optional<group_shape> group = shape_small_group(request, stages, 1);
  if (!group && may_take_cluster) group = shape_for_cluster(request, stages);
  if (!group) return {};
  const double in_registers = floors_in_registers(request, group->instructions, group->takes_packs);
  return in_registers + floors_of_stages(request, *group, stages) < on_tiles ? group : std::nullopt;
}

inline void lay_out_small_group_memory(const norm_request& request, small_group_plan& plan) {
  const int pair_bytes = 2 * statistic_bytes(request.element_bytes);
  const bool sums = (plan.needs.features & feature::sums_affine) != 0;
  const int partials = plan.threads / warp_size * plan.group.warp_groups() * plan.group.blocks;
  if (plan.group.all_warps() > 1) plan.staging = 2 * partials * message_bytes(request.element_bytes);
  const auto elements = static_cast<int>(int64_t{plan.tile_groups} * plan.tile_samples * plan.group.elements);
  plan.plane_terms = plan.staging + plan.threads * line_staging_bytes;
  // A gap after each warp's worth keeps neighbouring threads in different banks.
  if (sums_planes_across_lines(request, plan.group)) plan.plane_pitch = (elements + elements / warp_size + 2) / 2 * 2;
  plan.mbarriers = (std::max)(plan.plane_terms + plane_sum_kinds * plan.plane_pitch * pair_bytes / 2,
                              sums ? elements * pair_bytes : 0);
  plan.shared_bytes = plan.mbarriers + (plan.group.blocks > 1 ? 2 * static_cast<int>(sizeof(uint64_t)) : 0);
  plan.final_sums = lay_out_final_sums(1, request.x().sizes[1], plan.splits, {sums, false, false});
  plan.workspace_bytes = sums ? plan.final_sums.pairs * pair_bytes + workspace_alignment : 0;
}

/// Empty if the device or the workspace is too small.
inline std::optional<small_group_plan> plan_small_groups(const norm_request& request, const group_shape& group,
                                                         const launch_limits& limits) {
  if (group.blocks > limits.kernel.max_cluster_blocks) return {};
  small_group_plan plan;
  plan.group = group;
  plan.needs = needs_in_registers(request);
  plan.needs.features |= only_if(limits.kernel.checked_tanh != 0, feature::checked_tanh);
  const int64_t samples = request.x().sizes[0];
  const int64_t warp_groups = group.warp_groups();
  // Each block of a backward leaves a share of dgamma for each of its channels, so there they should be few.
  const bool has_long_rows = request.backward && group.warps > 1 && group.elements == group.channels;
  const int block_warps = has_long_rows ? (std::min)(16, group.most_warps) : 8;
  const int64_t slots = group.blocks > 1 ? 1 : warp_groups * std::max<int64_t>(1, block_warps / group.warps);
  plan.group_tiles = ceil_div(request.groups * group.blocks, slots);
  plan.tile_groups = static_cast<int>(ceil_div(request.groups * group.blocks, plan.group_tiles));
  plan.tile_samples = static_cast<int>((std::min)(samples, slots / plan.tile_groups));
  plan.threads =
      static_cast<int>(ceil_div(int64_t{plan.tile_groups} * plan.tile_samples, warp_groups) * group.warps * warp_size);

  const int on_each_sm = resident_blocks(limits.device, limits.kernel, plan.threads, 0);
  const int64_t resident = int64_t{resident_clusters(limits.device, on_each_sm, group.blocks)} * group.blocks;
  const int64_t rounds = ceil_div(samples, plan.tile_samples);
  int64_t splits = std::max<int64_t>(1, resident / plan.group_tiles);
  if (request.backward) {
    const int64_t split_bytes = request.x().sizes[1] * 2 * statistic_bytes(request.element_bytes);
    const auto room = static_cast<int64_t>(workspace_bound(request)) - workspace_alignment;
    splits = std::clamp<int64_t>(room / split_bytes, 1, splits);
  }
  plan.steps = static_cast<int>(std::min<int64_t>(ceil_div(rounds, splits), chunk_steps));
  plan.splits = ceil_div(rounds, plan.steps);
  plan.steps = static_cast<int>(ceil_div(rounds, plan.splits));
  lay_out_small_group_memory(request, plan);
  const bool fits = resident_blocks(limits.device, limits.kernel, plan.threads, plan.shared_bytes) > 0 &&
                    plan.splits <= int32_limit / plan.group_tiles &&
                    plan.workspace_bytes <= static_cast<int64_t>(workspace_bound(request));
  return fits ? std::optional(plan) : std::nullopt;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
