// Which plans are worth pricing. A problem has some 500 that would run, and these rules leave about 30. Each was
// checked against a sweep: docs/performance.md says what they lose together.
#pragma once

#include "input.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

namespace rules {

/// A row of a tile should cover two sectors of 32 bytes, and gains nothing beyond 2 KB.
inline constexpr int least_threads_across = 4;
inline constexpr int most_threads_across = 128;
/// A walk is short if two rounds of loads cover it.
inline constexpr int short_walk = 2 * long_lookahead;

/// Tiles may be narrower where that is the only way to occupy the device. Down a column, a tile takes several domains
/// only if one is too short for it, or if its planes are so short that they share lines of memory.
inline bool has_good_shape(const planner_input& input, const norm_plan& tile, bool is_narrowest) {
  const norm_problem& problem = input.problem;
  const bool strided = problem.walker == walker_kind::strided;
  if (!problem.has(feature::row_major)) {
    const bool shares_lines =
        (strided || problem.has(feature::skewed_planes)) && tile.threads_across * problem.run_rows <= 2 * warp_size;
    return tile.slice_domains == 1 || shares_lines || problem.rows <= int64_t{short_walk} * tile.threads_down;
  }
  // A transposed operand should move whole sectors too, unless no narrower tile could be that tall.
  const int64_t sector_rows = std::min<int64_t>(problem.rows, sector_bytes / problem.element_bytes);
  if (problem.has(feature::transposed) && tile.threads_down < sector_rows &&
      (!is_narrowest || tile.threads_across * sector_rows <= max_block_threads))
    return false;
  // Split packs would have their mask moved a bit at a time.
  if (problem.has(feature::packed_columns) && splits_packs(problem, tile)) return false;
  // A thread of the strided walker has one element of a row, so a warp's 16 lanes across make a sector.
  if (strided)
    return tile.threads_across >= std::min<int64_t>(warp_size / 2, problem.sample_columns) &&
           (tile.threads_across <= 2 * most_threads_across || (is_narrowest && tile.column_splits == 1) ||
            tile.threads_across == problem.sample_columns);
  if (tile.column_splits > 1)
    return tile.column_splits <= least_threads_across || 2 * tile.threads_across > most_threads_across;
  if (tile.threads_across < least_threads_across) return tile.slices <= input.device.sms;
  return is_narrowest || tile.threads_across <= most_threads_across;
}

/// Planes are split only once each has about a block of its own, so that a tile stays one piece of memory.
inline bool may_split_rows(const norm_problem& problem, const norm_plan& tile) {
  if (problem.has(feature::row_major) || problem.walker == walker_kind::strided) return true;
  if (problem.has(feature::skewed_planes) && problem.run_rows <= warp_size) return true;
  return tile.slice_domains == 1 && (tile.threads_across <= 2 || tile.column_splits == 1);
}

/// Other sizes of cluster were hardly ever faster than one of these.
inline bool is_good_cluster(const norm_problem& problem, const norm_plan& tile, int row_splits) {
  const bool is_large_block = problem.has(feature::row_major) && tile.threads() > max_block_threads / 2;
  if (row_splits == 1) return true;
  return may_split_rows(problem, tile) &&
         (row_splits == 2 || (!is_large_block && (row_splits == 6 || row_splits == 8)));
}

/// The smallest blocks have too few loads in flight for a long walk. And splitting rows pays while there is still a
/// walk to shorten, or an SM without work.
inline bool has_good_walk(const planner_input& input, const norm_plan& plan) {
  if (plan.steps > short_walk) return plan.threads() > max_block_threads / 4 && input.problem.has(feature::reduces);
  return plan.row_splits == 1 || plan.steps > 2 || plan.blocks() <= plan.steps * input.device.sms;
}

/// A few blocks can be the fastest way through a tiny tensor, but not if they need a second round of loads.
inline bool occupies_device(const planner_input& input, const norm_plan& plan) {
  return 3 * plan.blocks() >= input.device.sms || plan.steps <= lookahead_of(input.problem.backward, *plan.build);
}

/// A block or a cluster wins by reading three quarters of its tile only once. If that cannot be, a grid does better.
/// Where there is none, the deepest rings remain.
inline bool keeps_enough_on_chip(const planner_input& input, const norm_plan& plan, int blocks_per_sm) {
  return 4 * int64_t{plan.depth} >= 3 * plan.steps || plan.depth == 0 || (input.grid_sms == 0 && blocks_per_sm <= 2);
}

/// A grid has one large block on each SM. Small ones pay where their messages are few: a tile of planes has one domain,
/// and a short column needs no team.
inline bool has_good_occupancy(const norm_problem& problem, const norm_plan& tile, int blocks_per_sm, int most_blocks) {
  if (blocks_per_sm == 1) return tile.threads() > max_block_threads / 4;
  const bool has_few_messages =
      problem.walker != walker_kind::columns || problem.rows <= int64_t{short_walk} * tile.threads_down;
  return has_few_messages && blocks_per_sm >= (std::min)(3, most_blocks);
}

/// A grid takes more waves until about half of a tile fits on chip, unless the waves would share sectors.
inline bool needs_more_waves(const norm_problem& problem, const norm_plan& plan, int budget_bytes) {
  const bool splits_sectors = problem.walker == walker_kind::strided && problem.has(feature::ragged);
  return keeps_on_chip(problem, plan) && !splits_sectors && plan.teams > 1 &&
         plan.steps * ring_step_bytes(problem, plan) > 2 * int64_t{budget_bytes};
}

} // namespace rules

} // namespace detail
NORMSHIFT_END_NAMESPACE
