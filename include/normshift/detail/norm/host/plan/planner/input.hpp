// What the planner is given, and how a plan's tiles fall on that device.
#pragma once

#include "../../../../core/device_limits.hpp"
#include "../shared_memory.hpp"
#include "../workspace_layout.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// All that a plan depends on.
struct planner_input {
  norm_problem problem;
  const tile_builds* builds = nullptr;
  device_limits device;
  kernel_limits kernel;
  NORMSHIFT_NAMESPACE::schedule schedule = schedule::automatic;
  int grid_sms = 0; ///< What a grid may occupy. 0 rules it out.
  int variant = 0;  ///< As `options::plan_variant`.
};

inline planner_input make_planner_input(const norm_problem& problem, const tile_builds& builds,
                                        const device_limits& device, const kernel_limits& kernel,
                                        const options& chosen) {
  return {problem,
          &builds,
          device,
          kernel,
          chosen.schedule,
          chosen.allow_grid_barrier ? (std::max)(0, device.sms - chosen.reserved_sms) : 0,
          chosen.plan_variant};
}

/// Blocks that a grid adds to take the final sums while the others write dx. If there is no room for enough of them,
/// there are none, and all blocks share that work at their end.
inline int final_sum_blocks(const planner_input& input, const norm_plan& plan, const final_sum_layout& sums) {
  if (!sums_in_grid(input.problem, plan, sums)) return 0;
  // Their polling would hold up the loads of a strided tile on the same SM, which has nothing else to go on with.
  if (input.problem.walker == walker_kind::strided && plan.blocks() > input.grid_sms) return 0;
  // Only where some SMs have a block fewer than the others. Anywhere else they cost more than they save.
  const int64_t room = round_up(plan.blocks(), input.grid_sms) - plan.blocks();
  const int64_t wanted = ceil_div(sums.workers, plan.threads());
  // A round of sums lasts about as long as four steps of a tile, and longer once a subwarp reads less than a sector.
  const int64_t rounds = ceil_div(plan.steps, (std::max)(4, 2 << sums.sums[affine_gradients].subwarp_log2));
  return room * rounds >= wanted ? static_cast<int>((std::min)(room, wanted)) : 0;
}

struct tile_spread {
  double tiles;
  double together; ///< Tiles that are under way at once.
  double sms;      ///< That get any.
};

NORMSHIFT_OUT_OF_LINE inline tile_spread spread_tiles(const planner_input& input, const norm_plan& plan) {
  const int resident =
      plan.stash > 0 ? 1
                     : (std::max)(1, resident_blocks(input.device, input.kernel, plan.threads(), plan.shared_bytes));
  int sms = input.device.sms;
  int places = sms * resident;
  if (plan.schedule == schedule::cluster && plan.team_size() > 2) {
    const auto team = static_cast<int>(plan.team_size());
    places = resident_clusters(input.device, resident, team) * team;
    sms = (std::min)(sms, places / resident + 1);
  }
  const auto together = static_cast<int>(std::min<int64_t>(places, plan.blocks()));
  return {static_cast<double>(plan.slices) * static_cast<double>(plan.team_size()), static_cast<double>(together),
          static_cast<double>((std::min)(sms, together))};
}

inline double tensor_bytes(const norm_problem& problem) {
  const int row_elements = problem.thread_columns > 1 ? 1 : problem.step_elements;
  return static_cast<double>(problem.columns) * static_cast<double>(problem.rows) * row_elements *
         problem.element_bytes;
}

/// The share of the inputs that is read twice.
inline double share_read_twice(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.has(feature::reduces) || !problem.has(feature::applies)) return 0;
  return keeps_on_chip(problem, plan) ? 1 - plan.kept_steps() / (std::max)(1.0, static_cast<double>(plan.steps)) : 1;
}

/// What L2 would have to hold for no second read to reach DRAM.
inline double bytes_awaiting_second_read(const norm_problem& problem, const norm_plan& plan,
                                         const tile_spread& spread) {
  const double under_way = plan.schedule == schedule::two_kernels ? 1 : spread.together / spread.tiles;
  return tensor_bytes(problem) * problem.kept_inputs * share_read_twice(problem, plan) * under_way;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
