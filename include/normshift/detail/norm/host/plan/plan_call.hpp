// From a valid request to its plan and its launches, without CUDA. The library, its tests and its benchmark all plan
// through here.
#pragma once

#include "batch_invariance.hpp"
#include "launches.hpp"
#include "planner/planner.hpp"

#include <cstdio>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The third form of a call, after the request and its geometry.
struct planned_call {
  norm_geometry geometry;
  planner_input input;
  norm_plan plan;
  launch_list launches;
};

inline constexpr compiled_walkers only_strided = {false, false, false};

/// What the planner is asked, which for a batch invariant call is not the call's own problem.
inline planner_input question_for(const planned_call& call) {
  planner_input input = call.input;
  if (is_batch_invariant(*call.geometry.request))
    input.problem = with_nominal_batch(input.problem, *call.geometry.request);
  return input;
}

/// `call` has its geometry and its input. False if there is no plan.
inline bool complete_plan(planned_call& call, plan_cache& cache) {
  const std::optional<norm_plan> plan = cache.plan_for(question_for(call));
  if (!plan) return false;
  call.plan = *plan;
  if (is_batch_invariant(*call.geometry.request) && !fit_teams_to_batch(call.input.problem, call.plan)) return false;
  call.launches = list_launches(call.input, call.plan);
  return is_supported(call.input.problem, call.plan, call.launches);
}

/// The request must have at least one column, and like `builds` outlive `call`. `query(walker, limits)` returns a
/// status, and fills in what the device offers that walker's kernels. `tuned(input)` is the variant to take in place of
/// the planner's pick, or 0.
template <class Query, class Tuned>
status plan_call(const norm_request& request, compiled_walkers compiled, const tile_builds& builds, Query query,
                 Tuned tuned, plan_cache& cache, planned_call& call) {
  const bool invariant = is_batch_invariant(request);
  const walker_kind alone = invariant ? walker_for_one_sample(request, compiled) : walker_kind::strided;
  call.geometry = make_geometry(request, invariant && alone == walker_kind::strided ? only_strided : compiled);
  if (invariant && call.geometry.problem.walker != alone) {
    return {status_code::unsupported,
            "options.batch_invariant needs samples that start a multiple of 16 bytes apart, in tensors below 64 GiB"};
  }
  while (true) {
    const norm_problem& problem = call.geometry.problem;
    launch_limits limits;
    if (status queried = query(problem.walker, limits); !queried.ok()) return queried;
    call.input = make_planner_input(problem, builds, limits.device, limits.kernel, request.options);
    if (call.input.variant == 0 && !invariant) call.input.variant = tuned(call.input);
    if (complete_plan(call, cache)) return {};
    if (problem.walker == walker_kind::strided) {
      return failure(status_code::unsupported, "no plan with options.schedule (%d) fits this tensor on this device",
                     static_cast<int>(request.options.schedule));
    }
    // The strided walker can split a domain anywhere, so it has plans where a tile of whole packs would be too large.
    call.geometry = make_geometry(request, only_strided);
  }
}

NORMSHIFT_COLD inline void report_plan(const planned_call& call, plan_cache& cache, plan_report& report) {
  constexpr const char* schedules[] = {"automatic", "two_kernels", "block", "cluster", "grid"};
  constexpr const char* walkers[] = {"columns", "planes", "strided", "transposing"};
  const norm_problem& problem = call.input.problem;
  const norm_plan& plan = call.plan;
  const workspace_layout& workspace = call.launches.workspace;
  report.schedule = plan.schedule;
  report.tuned = problem.walker != walker_kind::strided;
  report.variants = cache.count_for(question_for(call));
  // Moving statistics take two plans.
  report.workspace_bytes = (std::max)(report.workspace_bytes, static_cast<std::size_t>(workspace.bytes));
  std::snprintf(
      report.text, sizeof report.text,
      "%s %s domains=%d splits=%dx%d threads=%dx%d teams=%d depth=%d stash=%d steps=%lld shared=%d registers=%d "
      "predicted_us=%.2f",
      schedules[static_cast<int>(plan.schedule)], walkers[static_cast<int>(problem.walker)], plan.slice_domains,
      plan.column_splits, plan.row_splits, plan.threads_across, plan.threads_down, plan.teams, plan.depth, plan.stash,
      printable(plan.steps), plan.shared_bytes, call.input.kernel.registers,
      cost_model(call.input, hopper_tuning).nanoseconds(plan, workspace.final_sums) / 1000);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
