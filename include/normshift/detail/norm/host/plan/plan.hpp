// A plan: how a problem is cut into tiles, and how their threads share the work of merging.
//
// A slice is a run of whole domains. A team of column_splits x row_splits blocks shares it, and each block's share is a
// tile. A tile's threads form a rectangle. Each keeps its columns, and takes every `row_step()`-th row.
#pragma once

#include "../shape/compiled_call.hpp"
#include "../shape/problem.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct norm_plan {
  // The choices.
  NORMSHIFT_NAMESPACE::schedule schedule = schedule::block;
  int slice_domains = 1;
  int column_splits = 1; ///< Above 1 only if a slice is a single domain.
  int row_splits = 1;
  int threads_across = 1;
  int threads_down = 1;
  int teams = 1; ///< Fewer teams than slices take them in turns.
  int depth = 0; ///< Packs of each input that a thread keeps in shared memory,
  int stash = 0; ///< and in registers.

  // What follows from them.
  int64_t slices = 0;
  int64_t steps = 0;                 ///< The most rows that any thread visits.
  const tile_build* build = nullptr; ///< In the list of the call's tag.
  int shared_bytes = 0;

  [[nodiscard]] int threads() const {
    return static_cast<int>(round_up(int64_t{threads_across} * threads_down, warp_size));
  }
  [[nodiscard]] int64_t team_size() const { return int64_t{column_splits} * row_splits; }
  [[nodiscard]] int64_t row_step() const { return int64_t{threads_down} * row_splits; }
  [[nodiscard]] int64_t blocks() const { return teams * team_size(); }
  [[nodiscard]] int kept_steps() const { return depth + stash; }
};

inline constexpr int64_t max_steps = int64_t{chunk_steps} * chunk_steps;

inline bool keeps_on_chip(const norm_problem& problem, const norm_plan& plan) {
  return problem.has(feature::reduces) && problem.has(feature::applies) && plan.schedule != schedule::two_kernels;
}

inline int tile_columns(const norm_problem& problem, const norm_plan& plan) {
  return plan.threads_across * problem.thread_columns;
}

/// A run is the neighbouring columns of one domain in one tile.
inline int run_columns(const norm_problem& problem, const norm_plan& plan) {
  return static_cast<int>(std::min<int64_t>(problem.domain_columns, tile_columns(problem, plan)));
}

inline bool uses_global_messages(const norm_plan& plan) {
  return plan.schedule == schedule::two_kernels || (plan.schedule == schedule::grid && plan.team_size() > 1);
}

/// With one domain in a tile, each warp can reduce by shuffles and send its own partial. That spares a trip through
/// shared memory, as long as one warp can merge the messages in pairs.
inline bool sends_by_warp(const norm_problem& problem, const norm_plan& plan) {
  const bool on_chip = plan.schedule == schedule::block || plan.schedule == schedule::cluster;
  return problem.has(feature::reduces) && on_chip && plan.slice_domains == 1 && problem.joined_pixels == 1 &&
         plan.team_size() * plan.threads() <= 2 * warp_size * warp_size;
}

/// Only where a thread would otherwise have more than one batch of messages to poll.
inline bool scatters_reduction(const norm_plan& plan) {
  return plan.schedule == schedule::grid && plan.team_size() > message_batch &&
         plan.team_size() * plan.slice_domains > int64_t{message_batch} * plan.threads();
}

inline bool splits_packs(const norm_problem& problem, const norm_plan& plan) {
  return (plan.threads_across | plan.slice_domains * problem.domain_columns) % problem.step_elements != 0;
}

/// The problem's needs, and those that its tiles and its schedule add.
inline feature_set needs_of(const norm_problem& problem, const norm_plan& plan) {
  using namespace feature;
  // The columns walker can do without chunks for the length of two: its moments are taken around running means, so
  // their terms are never equal, and its plain sums stay within 1e-5.
  const int longest_walk = problem.walker == walker_kind::columns ? 2 * chunk_steps : chunk_steps;
  return problem.needs | only_if(problem.has(reduces) && plan.steps > longest_walk, long_walk) |
         only_if(tile_columns(problem, plan) > plan.threads(), wide_tiles) | only_if(plan.stash > 0, stashes) |
         only_if(plan.row_splits == 1, unsplit_rows) | only_if(plan.teams < plan.slices, several_slices) |
         only_if(plan.schedule == schedule::cluster, cluster) | only_if(plan.schedule == schedule::grid, grid) |
         only_if(plan.schedule == schedule::two_kernels, two_launches) |
         only_if(uses_global_messages(plan), through_workspace) | only_if(scatters_reduction(plan), reduce_scatter) |
         only_if(sends_by_warp(problem, plan), warps_send) |
         only_if(problem.has(crossed) && plan.threads_down % 2 == 0, paired_rows) |
         only_if(problem.has(packed_columns) && !splits_packs(problem, plan), mask_across);
}

/// A segmented reduction: this many items for each output.
struct subwarp_job {
  int64_t items;
  int subwarp_log2 = 0;

  /// A subwarp is no larger than a warp, than there are threads for, or than gives each lane a batch.
  subwarp_job(int64_t threads, int64_t outputs, int64_t items_of_each, int batch) : items(items_of_each) {
    while (subwarp_log2 < warp_size_log2 && outputs << (subwarp_log2 + 1) <= threads &&
           int64_t{batch} << subwarp_log2 < items)
      ++subwarp_log2;
  }
};

/// From the threads of a block to its domains.
inline subwarp_job domain_job(const norm_problem& problem, const norm_plan& plan) {
  const int64_t across =
      ceil_div(run_columns(problem, plan) + (problem.has(feature::straddling) ? 1 : 0), problem.thread_columns);
  return {plan.threads(), plan.slice_domains, across * plan.threads_down * problem.joined_pixels, partial_batch};
}

/// The threads that `domain_job` leaves idle, which sum the columns meanwhile.
inline int spare_threads(const norm_problem& problem, const norm_plan& plan) {
  const int64_t busy = round_up(int64_t{plan.slice_domains} << domain_job(problem, plan).subwarp_log2, warp_size);
  return static_cast<int>(std::max<int64_t>(0, plan.threads() - busy));
}

inline subwarp_job column_job(const norm_problem& problem, const norm_plan& plan) {
  const int threads = (std::max)(spare_threads(problem, plan), plan.threads() / 2);
  return {threads, tile_columns(problem, plan) / problem.joined_pixels, plan.threads_down * problem.joined_pixels,
          partial_batch};
}

inline int64_t messages_per_domain(const norm_problem& problem, const norm_plan& plan) {
  return plan.team_size() * (sends_by_warp(problem, plan) ? plan.threads() / warp_size : 1);
}

/// The domains whose messages one block merges.
inline int64_t domains_to_merge(const norm_plan& plan) {
  return scatters_reduction(plan) ? ceil_div(plan.slice_domains, plan.team_size()) : plan.slice_domains;
}

/// From the messages of a team to its domains. Those in shared memory are too near for large batches to pay.
inline subwarp_job team_job(const norm_problem& problem, const norm_plan& plan) {
  const int batch = uses_global_messages(plan) ? message_batch : (sends_by_warp(problem, plan) ? 2 : 1);
  return {plan.threads(), domains_to_merge(plan), messages_per_domain(problem, plan), batch};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
