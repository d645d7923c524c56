// Lays out the workspace: the teams' messages, and the tiles' shares of group norm's gradients.
#pragma once

#include "plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct final_sum_layout {
  final_sum sums[gradient_kinds];
  int64_t pairs = 0;
  int64_t workers = 0;
};

/// With no row splits, which is how an empty tensor gets here, every sum comes out as 0.
NORMSHIFT_OUT_OF_LINE inline final_sum_layout lay_out_final_sums(int64_t samples, int64_t channels, int64_t row_splits,
                                                                 const bool (&wanted)[gradient_kinds]) {
  final_sum_layout layout;
  for (int kind = 0; kind < gradient_kinds; ++kind) {
    final_sum& sum = layout.sums[kind];
    sum.first_pair = layout.pairs;
    sum.first_worker = layout.workers;
    const bool over_batch = kind == affine_gradients;
    if (!wanted[kind] || (!over_batch && row_splits == 1)) continue;
    sum.outputs = over_batch ? channels : samples * channels;
    sum.items = over_batch ? samples * row_splits : row_splits;
    sum.subwarp_log2 = subwarp_job(warp_size, 1, sum.items, final_sum_batch).subwarp_log2;
    layout.pairs += sum.outputs * sum.items;
    layout.workers += round_up(sum.outputs << sum.subwarp_log2, warp_size);
  }
  return layout;
}

NORMSHIFT_OUT_OF_LINE inline final_sum_layout lay_out_final_sums(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.has(feature::sums_columns)) return {};
  return lay_out_final_sums(
      problem.columns / problem.sample_columns, problem.sample_columns / problem.joined_pixels, plan.row_splits,
      {problem.has(feature::sums_affine), problem.has(feature::sums_dz), problem.has(feature::sums_dx)});
}

/// Whether the launch of the tiles takes the final sums too.
inline bool sums_in_grid(const norm_problem& problem, const norm_plan& plan, const final_sum_layout& sums) {
  return problem.backward && plan.schedule == schedule::grid && sums.workers > 0 && !problem.has(feature::folds_sums);
}

inline char* aligned_start(const workspace& scratch) {
  const auto misalignment = reinterpret_cast<std::uintptr_t>(scratch.data) % workspace_alignment;
  return static_cast<char*>(scratch.data) + (workspace_alignment - misalignment) % workspace_alignment;
}

/// Byte offsets into the workspace, once that is aligned.
struct workspace_layout {
  int64_t messages = 0; ///< A grid has its counters ahead of them.
  int64_t shared_totals = 0;
  int64_t gradient_partials = 0;
  int64_t bytes = 0; ///< With room to align.
  final_sum_layout final_sums;
};

NORMSHIFT_OUT_OF_LINE inline workspace_layout lay_out_workspace(const norm_problem& problem, const norm_plan& plan) {
  const int64_t one_each = problem.domains * message_bytes(problem.element_bytes);
  const final_sum_layout final_sums = lay_out_final_sums(problem, plan);
  const bool calls_roll =
      plan.schedule == schedule::grid && (uses_global_messages(plan) || sums_in_grid(problem, plan, final_sums));
  const int64_t messages = calls_roll ? sizeof(grid_counters) : 0;
  const int64_t shared_totals = messages + (uses_global_messages(plan) ? one_each * plan.team_size() : 0);
  const int64_t partials = shared_totals + (scatters_reduction(plan) ? one_each : 0);
  const int64_t end = partials + final_sums.pairs * 2 * statistic_bytes(problem.element_bytes);
  return {messages, shared_totals, partials, end == 0 ? 0 : end + workspace_alignment, final_sums};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
