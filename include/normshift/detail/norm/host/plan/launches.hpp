// The launches of a plan, each with all that it needs.
#pragma once

#include "../../../core/launch_types.hpp"
#include "planner/input.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct norm_launch {
  launch_shape shape;
  feature_set needs = 0;
  stage_set stages = 0;
};

struct launch_list {
  launch_shape blanking; ///< Ahead of a grid, if there are bytes to blank.
  int64_t blanked_bytes = 0;
  int patience = 0;
  norm_launch tiles[2]; ///< Of the norm kernel, in the plan's build.
  int tile_launches = 0;
  workspace_layout workspace;
  bool launches_final_sums = false; ///< Unless there are none, or a grid takes them.
  int first_final_sum_block = 0;
  int first_evicted_step = 0;
  int next_tile_steps = 0;
};

inline launch_shape final_sums_shape(int64_t workers, bool dependent) {
  launch_shape shape;
  shape.threads = final_sum_threads;
  shape.blocks = std::min<int64_t>(ceil_div(workers, final_sum_threads), 1 << 16);
  shape.dependent = dependent;
  return shape;
}

/// Measured on Hopper. Evicting inputs gains 3 to 10% while some of what is read twice can stay in L2, and loses 3%
/// once hardly any can. Evicting outputs gains up to 6% more, but loses 8% if everything fits anyway.
inline feature_set cache_policies(const planner_input& input, const norm_plan& plan) {
  const norm_problem& problem = input.problem;
  const double l2_bytes = input.device.l2_bytes;
  if (!keeps_on_chip(problem, plan) ||
      bytes_awaiting_second_read(problem, plan, spread_tiles(input, plan)) >= 5 * l2_bytes)
    return 0;
  return feature::evicts_inputs | only_if(plan.kept_steps() == plan.steps, feature::evicts_from_start) |
         only_if(tensor_bytes(problem) * problem.kept_inputs > 0.6 * l2_bytes, feature::evicts_outputs);
}

/// Taking turns makes a call several times as long. So a grid waits about that long for other kernels to make room,
/// which is then never far worse than the better of the two. A poll takes some 500 ns.
inline int patience_of(const planner_input& input) {
  const double nanoseconds = 8 * tensor_bytes(input.problem) / input.device.dram_bytes_per_ns;
  return static_cast<int>(std::clamp(nanoseconds / 500, 64.0, 8192.0));
}

inline launch_list list_launches(const planner_input& input, const norm_plan& plan) {
  using namespace feature;
  const norm_problem& problem = input.problem;
  const bool overlaps = input.kernel.dependent_launch != 0;
  launch_list list;
  norm_launch last = {{plan.blocks(), plan.threads(), plan.shared_bytes},
                      needs_of(problem, plan) | cache_policies(input, plan) |
                          only_if(input.kernel.checked_tanh != 0, checked_tanh),
                      problem.stages};
  if (plan.schedule == schedule::cluster) last.shape.cluster_blocks = static_cast<int>(plan.team_size());
  list.first_evicted_step = static_cast<int>(plan.steps) - ((last.needs & evicts_inputs) != 0 ? plan.kept_steps() : 0);
  // A fifth of L2 is about what DRAM delivers during an exchange. Measured on Hopper, it gains up to 6%.
  list.next_tile_steps = static_cast<int>(input.device.l2_bytes / 5 / plan.blocks() / ring_step_bytes(problem, plan));

  if (plan.schedule == schedule::two_kernels) {
    // The sum of dx needs a column's sums and its domain's total in one block, so then the second launch sums the
    // columns, and has a first walk of its own for that.
    const bool late = problem.backward && problem.has(sums_dx);
    const feature_set first = last.needs & ~(finalizes | applies | only_if(late, sums_columns));
    list.tiles[list.tile_launches++] = {
        last.shape, first | only_if(overlaps, starts_next_launch) | only_if(problem.has(summed), keeps_sum),
        problem.stages};
    const bool stores_sum = (problem.stages & bit_of(sum_operand)) != 0;
    last.needs &= ~only_if(stores_sum, adds);
    last.stages &= ~only_if(stores_sum, operands_with(operand_access::first_walk, problem.backward));
    last.needs &= ~(block_reduces | only_if(!late, reduces | only_if(problem.backward, sums_columns)));
    // It loads its first steps before it waits, so it cannot start early on a sum that the first has yet to store.
    last.shape.dependent = overlaps && !stores_sum;
  }

  list.workspace = lay_out_workspace(problem, plan);
  if (const final_sum_layout& sums = list.workspace.final_sums; sums.workers > 0) {
    if (sums_in_grid(problem, plan, sums)) {
      const int extra_blocks = final_sum_blocks(input, plan, sums);
      list.first_final_sum_block = extra_blocks > 0 ? static_cast<int>(plan.blocks()) : 0;
      last.shape.blocks += extra_blocks;
      last.needs |= takes_final_sums;
    } else {
      list.launches_final_sums = true;
      last.needs |= only_if(overlaps && problem.backward && plan.schedule != schedule::grid, starts_next_launch);
    }
  }
  if (list.workspace.messages > 0) {
    const workspace_layout& layout = list.workspace;
    list.blanked_bytes =
        (last.needs & takes_final_sums) != 0 ? layout.bytes - workspace_alignment : layout.gradient_partials;
    // With a block on every SM, the grid's are dealt out evenly. Otherwise two may share an SM while another has none.
    list.blanking = {input.device.sms, blanking_threads};
    list.blanking.dependent = last.shape.dependent = overlaps;
    list.patience = patience_of(input);
  }
  list.tiles[list.tile_launches++] = last;
  return list;
}

/// Whether the plan's build has code for all that its launches need.
inline bool is_supported(const norm_problem& problem, const norm_plan& plan, const launch_list& list) {
  const build chosen = build_of(problem.walker, problem.backward, *plan.build);
  return std::all_of(list.tiles, list.tiles + list.tile_launches,
                     [&](const norm_launch& each) { return chosen.serves({each.needs, each.stages}); });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
