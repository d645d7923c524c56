// A plan: how a problem is cut into tiles, and how their threads share the work of merging.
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
  [[nodiscard]] int64_t row_step() const { return int64_t{lanes} * row_parts; }
  [[nodiscard]] int64_t blocks() const { return teams * team_size(); }
};

inline int64_t slice_count(const norm_problem& problem, const norm_plan& plan) {
  return ceil_div(problem.domains(), plan.slice_domains);
}

/// The most rows that any thread visits.
inline int64_t step_count(const norm_problem& problem, const norm_plan& plan) {
  return ceil_div(problem.rows, plan.row_step());
}

/// A thread sums this many steps in a row, and this many such stretches. More of either would cost accuracy.
inline constexpr int stretch_steps = 128;
inline constexpr int64_t max_steps = int64_t{stretch_steps} * stretch_steps;

/// The kernel is compiled once for any call, and once more for each common kind. Those builds leave out what they never
/// do, so that they fit an SM's instruction cache of 32 KB. Beyond that size each jump costs some 90 cycles, not 20.
enum class kernel_kind : int {
  general,
  local,    ///< A plain call, with a block or a cluster for each slice.
  grid,     ///< A plain call on the `grid` schedule.
  applying, ///< A plain forward whose statistics are given.
};

inline kernel_kind kind_of_kernel(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.plain || plan.schedule == schedule::two_kernels) return kernel_kind::general;
  // Only the general build sums in stretches. The columns walker does without for two of them: its moments are taken
  // around running means, so their terms are never equal, and its plain sums stay within 1e-5.
  const int longest_walk = problem.walker == walker_kind::columns ? 2 * stretch_steps : stretch_steps;
  if (problem.reduces && step_count(problem, plan) > longest_walk) return kernel_kind::general;
  if (plan.schedule == schedule::grid) return kernel_kind::grid;
  if (plan.teams < slice_count(problem, plan)) return kernel_kind::general;
  return problem.reduces ? kernel_kind::local : kernel_kind::applying;
}

/// The steps that a thread has in flight. A plain forward has one input, so it needs twice as many to fill the pipe.
inline constexpr int short_lookahead = 4;
inline constexpr int long_lookahead = 8;

inline int lookahead(const norm_problem& problem, const norm_plan& plan) {
  return kind_of_kernel(problem, plan) != kernel_kind::general && !problem.backward ? long_lookahead : short_lookahead;
}

inline bool keeps_on_chip(const norm_problem& problem, const norm_plan& plan) {
  return problem.reduces && problem.applies && plan.schedule != schedule::two_kernels;
}

inline int tile_columns(const norm_problem& problem, const norm_plan& plan) {
  return plan.units * problem.unit_columns();
}

/// A run is the neighbouring columns of one domain in one tile.
inline int run_columns(const norm_problem& problem, const norm_plan& plan) {
  return static_cast<int>(std::min<int64_t>(problem.domain_columns, tile_columns(problem, plan)));
}

/// How a unit's columns fall into runs.
enum class unit_kind : int {
  within_run, ///< All in one.
  own_runs,   ///< Each in its own.
  straddling,
};

inline unit_kind kind_of_units(const norm_problem& problem) {
  if (problem.domain_columns % problem.unit_columns() == 0) return unit_kind::within_run;
  return problem.domain_columns == 1 ? unit_kind::own_runs : unit_kind::straddling;
}

inline bool uses_mailbox(const norm_plan& plan) {
  return plan.schedule == schedule::two_kernels || (plan.schedule == schedule::grid && plan.team_size() > 1);
}

/// Whether each warp of a block or a cluster merges its own threads and publishes the result, which a lone domain
/// allows. That replaces the fold of the deposits.
inline bool warps_publish(const norm_problem& problem, const norm_plan& plan) {
  const bool on_chip = plan.schedule == schedule::block || plan.schedule == schedule::cluster;
  return problem.reduces && on_chip && plan.slice_domains == 1 && problem.copies == 1 &&
         plan.team_size() * plan.threads() <= 2 * warp_size * warp_size;
}

/// The items that a thread merges in one go: partials of its block, and letters from its team.
inline constexpr int deposit_batch = 8;
inline constexpr int letter_batch = 5;

/// Whether each block totals only its share of a slice's domains and passes the totals on. That takes a second trip
/// through L2, and spares every block from reading every letter.
inline bool relays_totals(const norm_plan& plan) {
  return plan.schedule == schedule::grid && plan.team_size() > letter_batch &&
         plan.team_size() * plan.slice_domains > int64_t{letter_batch} * plan.threads();
}

/// A crew is the 2^n neighbouring threads that merge the items of one output.
struct crew_job {
  int64_t items;
  int crew_log2;

  /// A crew is no larger than a warp, than there are threads for, or than gives each member a batch.
  crew_job(int64_t threads, int64_t outputs, int64_t items_of_each, int batch)
      : items(items_of_each),
        crew_log2(
            (std::min)({+warp_size_log2, floor_log2(threads / outputs), ceil_log2(ceil_div(items_of_each, batch))})) {}
};

/// From the threads of a block to its domains.
inline crew_job domain_job(const norm_problem& problem, const norm_plan& plan) {
  const int columns = run_columns(problem, plan);
  const int straddled = kind_of_units(problem) == unit_kind::straddling ? 1 : 0;
  const int64_t units = ceil_div(columns + straddled, problem.unit_columns());
  return {plan.threads(), plan.slice_domains, units * plan.lanes * problem.copies, deposit_batch};
}

/// The threads that `domain_job` leaves idle, which sum the columns meanwhile.
inline int spare_threads(const norm_problem& problem, const norm_plan& plan) {
  const int64_t busy = round_up(int64_t{plan.slice_domains} << domain_job(problem, plan).crew_log2, warp_size);
  return static_cast<int>(std::max<int64_t>(0, plan.threads() - busy));
}

inline crew_job column_job(const norm_problem& problem, const norm_plan& plan) {
  const int threads = (std::max)(spare_threads(problem, plan), plan.threads() / 2);
  return {threads, tile_columns(problem, plan) / problem.copies, plan.lanes * problem.copies, deposit_batch};
}

/// Letters in shared memory are too near for large batches to pay.
inline int letters_at_once(const norm_problem& problem, const norm_plan& plan) {
  if (uses_mailbox(plan)) return letter_batch;
  return warps_publish(problem, plan) ? 2 : 1;
}

/// From the letters of a team to its domains.
inline crew_job team_job(const norm_problem& problem, const norm_plan& plan) {
  const int64_t domains = relays_totals(plan) ? ceil_div(plan.slice_domains, plan.team_size()) : plan.slice_domains;
  const int64_t letters = plan.team_size() * (warps_publish(problem, plan) ? plan.threads() / warp_size : 1);
  return {plan.threads(), domains, letters, letters_at_once(problem, plan)};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
