// A plan: how a problem is cut into tiles, and the memory that takes.
//
// A slice is a run of whole domains. A team of column_parts x row_parts blocks shares it, and each block's share is a
// tile. In a tile, a thread has a unit (its columns) and a lane (it takes every `lanes * row_parts`-th row).
#pragma once

#include "norm_problem.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct norm_plan {
  NORMSHIFT_NAMESPACE::schedule schedule = schedule::block;
  int slice_domains = 1;
  int column_parts = 1; ///< Above 1 only if a slice is a single domain.
  int row_parts = 1;
  int units = 1;
  int lanes = 1;
  int teams = 1; ///< Fewer teams than slices take them in turns.
  int depth = 0; ///< Packs of each input that a thread keeps in shared memory.

  [[nodiscard]] int threads() const { return static_cast<int>(round_up(int64_t{units} * lanes, warp_size)); }
  [[nodiscard]] int64_t team_size() const { return int64_t{column_parts} * row_parts; }
  [[nodiscard]] int64_t blocks() const { return teams * team_size(); }
};

/// The steps that a thread has in flight. A plain forward has one input, so it needs twice as many to fill the pipe.
inline constexpr int short_lookahead = 4;
inline constexpr int long_lookahead = 8;

inline int lookahead(const norm_problem& problem) {
  return problem.plain && !problem.backward ? long_lookahead : short_lookahead;
}

inline int64_t slice_count(const norm_problem& problem, const norm_plan& plan) {
  return ceil_div(problem.domains(), plan.slice_domains);
}

/// The most rows that any thread visits.
inline int64_t step_count(const norm_problem& problem, const norm_plan& plan) {
  return ceil_div(problem.rows, int64_t{plan.lanes} * plan.row_parts);
}

inline bool keeps_on_chip(const norm_problem& problem, const norm_plan& plan) {
  return problem.reduces && problem.applies && plan.schedule != schedule::two_kernels;
}

/// Whether each block or cluster has a single domain from start to end, which lets it take a shorter way to its total.
inline bool has_one_domain(const norm_problem& problem, const norm_plan& plan) {
  return keeps_on_chip(problem, plan) && plan.schedule != schedule::grid && plan.teams == problem.domains() &&
         plan.slice_domains == 1 && problem.walker != walker_kind::strided;
}

/// Whether gradients are summed over the batch without another launch. The parts of dbias come too late for that.
inline bool finishes_in_grid(const norm_problem& problem, const norm_plan& plan) {
  return plan.schedule == schedule::grid && problem.column_sums && (!problem.bias_sums || plan.row_parts == 1);
}

/// Byte offsets into a block's shared memory.
struct shared_layout {
  int dy_ring = 0; ///< The ring of x is at 0.
  int side_ring = 0;
  int coefficients = 0;
  int pairs = 0;
  int deposits = 0;
  int bias_deposits = 0;
  int counts = 0;
  int warp_partials = 0;
  int column_partials = 0;
  int domain_partials = 0;
  int totals = 0;
  int bytes = 0;
};

/// The distance between two columns' deposits. Odd, so that neither writers nor readers meet in one bank.
constexpr int deposit_pitch(int lanes) { return lanes | 1; }

inline shared_layout lay_out_shared(const norm_problem& problem, const norm_plan& plan) {
  const int real = statistic_bytes(problem.element_bytes);
  const int columns = plan.units * problem.unit_columns();
  const int partial = (problem.backward ? 2 : 3) * real;
  const int slots = plan.depth * plan.threads();
  const int late_slots = std::min(plan.depth, short_lookahead) * plan.threads();
  const int pitch = deposit_pitch(plan.lanes);
  const bool one_domain = has_one_domain(problem, plan);
  const bool folds_columns = problem.reduces && !one_domain;

  shared_layout layout;
  const auto take = [&layout](int bytes) {
    const int offset = layout.bytes;
    layout.bytes += static_cast<int>(round_up(bytes, 32));
    return offset;
  };
  take(slots * pack_bytes);
  layout.dy_ring = take(problem.backward ? slots * pack_bytes : 0);
  const int residual_bytes = (problem.backward ? slots : late_slots) * pack_bytes;
  layout.side_ring = take(problem.reads_residual ? residual_bytes : (problem.reads_mask ? slots * 4 : 0));
  layout.coefficients = take(columns * 4 * real);
  layout.pairs = take(columns * 2 * real);
  layout.deposits = take(folds_columns || problem.column_sums ? columns * pitch * 2 * real : 0);
  layout.bias_deposits = take(problem.bias_sums ? columns * pitch * real : 0);
  if (one_domain) {
    layout.warp_partials = take(max_block_warps * partial);
    layout.domain_partials = take(partial);
    return layout;
  }
  layout.counts = take(folds_columns && !problem.backward ? plan.units * pitch * real : 0);
  // A stage that has nothing to merge is skipped, and its result is the stage before's.
  layout.column_partials = take(folds_columns ? columns * partial : 0);
  const bool merges_columns = problem.domain_columns > 1 && columns > 1;
  layout.domain_partials = merges_columns ? take(plan.slice_domains * partial) : layout.column_partials;
  const bool exchanges = plan.team_size() > 1 || plan.schedule == schedule::two_kernels;
  layout.totals = exchanges ? take(plan.slice_domains * partial) : layout.domain_partials;
  return layout;
}

/// One block's partial sums for one domain, as they cross global memory.
constexpr int letter_bytes(int element_bytes) { return 4 * statistic_bytes(element_bytes); }
inline constexpr int workspace_alignment = 32;

/// Byte offsets into the workspace, once that is aligned.
struct workspace_layout {
  int64_t column_sums = 0; ///< The mailbox is at 0.
  int64_t bias_sums = 0;
  int64_t bytes = 0; ///< With room to align.
};

inline bool uses_mailbox(const norm_plan& plan) {
  return plan.schedule == schedule::two_kernels || (plan.schedule == schedule::grid && plan.team_size() > 1);
}

inline workspace_layout lay_out_workspace(const norm_problem& problem, const norm_plan& plan) {
  const int64_t sums_bytes = problem.columns * plan.row_parts * statistic_bytes(problem.element_bytes);
  workspace_layout layout;
  if (uses_mailbox(plan))
    layout.column_sums = problem.domains() * plan.team_size() * letter_bytes(problem.element_bytes);
  layout.bias_sums = layout.column_sums + (problem.column_sums ? 2 * sums_bytes : 0);
  layout.bytes = layout.bias_sums + (problem.bias_sums && plan.row_parts > 1 ? sums_bytes : 0);
  if (layout.bytes > 0) layout.bytes += workspace_alignment;
  return layout;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
