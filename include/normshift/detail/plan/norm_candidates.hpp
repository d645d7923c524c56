// Every plan worth considering for a problem. All that come out of here can be launched.
#pragma once

#include "device_limits.hpp"
#include "norm_memory.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// All that a plan depends on.
struct planner_input {
  norm_problem problem;
  device_limits device;
  kernel_limits kernel;
  NORMSHIFT_NAMESPACE::schedule schedule = schedule::automatic;
  int grid_sms = 0; ///< What a cooperative grid may occupy. 0 rules it out.
};

/// Of a cluster. Hopper allows 16 blocks, but they are rarely faster, and compute-sanitizer's synccheck in CUDA 13.0
/// itself crashes on an inbox in so large a cluster.
inline constexpr int largest_team = 12;

/// Blocks that a grid adds to finish group norm's gradients while the others write dx. If there is no room for enough
/// of them, there are none, and all blocks share that work at their end.
inline int finishing_blocks(const planner_input& input, const norm_plan& plan) {
  if (plan.schedule != schedule::grid) return 0;
  // Only where some SMs have a block fewer than the others. Anywhere else they cost more than they save.
  const int64_t room = round_up(plan.blocks(), input.grid_sms) - plan.blocks();
  const pending_layout pending = lay_out_pending(input.problem, plan);
  const int64_t wanted = ceil_div(pending.workers(), plan.threads());
  // A round of sums lasts about as long as four steps of a tile, and longer once a crew reads less than a sector.
  const int64_t rounds =
      ceil_div(step_count(input.problem, plan), (std::max)(4, 2 << pending.sums[pending_parameters].crew_log2));
  return room * rounds >= wanted ? static_cast<int>((std::min)(room, wanted)) : 0;
}

template <class Visitor>
class candidate_generator {
public:
  candidate_generator(const planner_input& input, Visitor& visit)
      : input_(input), problem_(input.problem), visit_(visit) {}

  /// Tiles of whole domains, then tiles that are a part of one. Joined pixels leave only tiles of whole rows.
  void run() {
    const int64_t unit = problem_.unit_columns();
    if (problem_.copies > 1) {
      const int64_t domains = problem_.sample_columns / (problem_.domain_columns * problem_.copies);
      return with_width(domains, problem_.sample_columns / unit, 1);
    }
    const int64_t fewest_domains = unit / std::gcd(problem_.domain_columns, unit);
    const int64_t fewest_units = fewest_domains * problem_.domain_columns / unit;
    int64_t previous = 0;
    for (int64_t scale = 1; scale * fewest_units <= max_block_threads; scale *= 2) {
      const int64_t slices = ceil_div(problem_.domains(), scale * fewest_domains);
      const int64_t domains = round_up(ceil_div(problem_.domains(), slices), fewest_domains);
      if (domains != previous) with_width(domains, domains * problem_.domain_columns / unit, 1);
      previous = domains;
    }
    // A launch has only so many blocks.
    const int64_t narrowest = ceil_div(fewest_units, int32_limit);
    if (fewest_domains > 1 || narrowest > max_block_threads) return;
    previous = 0;
    for (int64_t width = problem_.across ? 8 : 1; width < fewest_units && width <= max_block_threads; width *= 2) {
      const int64_t parts = ceil_div(fewest_units, (std::max)(width, narrowest));
      if (parts != previous) with_width(1, ceil_div(fewest_units, parts), parts);
      previous = parts;
    }
  }

private:
  void with_width(int64_t domains, int64_t units, int64_t column_parts) {
    norm_plan plan;
    plan.slice_domains = static_cast<int>(domains);
    plan.units = static_cast<int>(units);
    plan.column_parts = static_cast<int>(column_parts);
    plan.lanes = 0;
    for (int threads = max_block_threads / 4; threads <= max_block_threads; threads *= 2) {
      int64_t lanes = threads / units;
      lanes -= lanes % lane_multiple(lanes);
      lanes = (std::min)(lanes, std::max<int64_t>(1, problem_.rows));
      if (lanes == plan.lanes) continue;
      plan.lanes = static_cast<int>(lanes);
      with_tile(plan);
    }
  }

  void with_tile(const norm_plan& tile) {
    if (!problem_.reduces) return streaming(tile, schedule::block);
    if (allows(schedule::block) && tile.column_parts == 1) on_chip(tile, schedule::block, 1);
    if (allows(schedule::cluster)) {
      for (const int row_parts : {1, 2, 3, 4, 6, 8, 12}) {
        const int64_t team = int64_t{row_parts} * tile.column_parts;
        const bool useful = row_parts <= most_row_parts(tile) || (forced() && team == 2);
        const bool fits = team <= (std::min)(input_.kernel.max_cluster_blocks, int{largest_team});
        if (team > 1 && fits && useful) on_chip(tile, schedule::cluster, row_parts);
      }
    }
    if (allows(schedule::grid)) cooperative(tile);
    if (allows(schedule::two_kernels)) streaming(tile, schedule::two_kernels);
  }

  /// A team for each slice, and as much of the tile on chip as each occupancy allows.
  void on_chip(norm_plan plan, schedule kind, int row_parts) {
    plan.schedule = kind;
    plan.row_parts = row_parts;
    shed_idle_warps(plan);
    give_each_slice_a_team(plan);
    // A cluster's inbox serves one slice.
    if (kind == schedule::cluster && plan.teams < slice_count(problem_, plan)) return;
    int previous = -1;
    for (const int blocks_per_sm : {1, 2, 3, 4, 6}) {
      if (!fill_ring(plan, blocks_per_sm) || plan.depth == previous) continue;
      previous = plan.depth;
      offer(plan);
    }
  }

  /// The device is filled once, and the teams take the slices in one wave or several.
  void cooperative(norm_plan plan) {
    plan.schedule = schedule::grid;
    const int64_t slices = slice_count(problem_, plan);
    for (int blocks_per_sm = 1; blocks_per_sm <= 4; ++blocks_per_sm) {
      const int64_t capacity = int64_t{blocks_per_sm} * input_.grid_sms / plan.column_parts;
      if (capacity == 0) continue;
      int64_t previous_teams = 0;
      for (int64_t wanted = 1;; wanted += ceil_div(wanted, 4)) {
        const int64_t teams =
            ceil_div(slices, ceil_div(slices, std::max<int64_t>(1, (std::min)(capacity / wanted, slices))));
        if (teams != previous_teams) {
          plan.teams = static_cast<int>(teams);
          plan.row_parts = static_cast<int>((std::min)(capacity / teams, most_row_parts(plan)));
          // Further waves only pay while they shrink a tile that is still large.
          if (previous_teams != 0 && step_count(problem_, plan) < short_lookahead) break;
          if (fill_ring(plan, blocks_per_sm)) offer(plan);
          previous_teams = teams;
        }
        if (teams == 1) break;
      }
    }
  }

  /// Nothing is kept on chip, so the only choice is how many rows a block takes.
  void streaming(norm_plan plan, schedule kind) {
    plan.schedule = kind;
    const int64_t tiles = slice_count(problem_, plan) * plan.column_parts;
    const int64_t fewest = std::max<int64_t>(1, ceil_div(most_row_parts(plan), max_steps));
    int64_t previous = 0;
    const int64_t growth = problem_.reduces ? 4 : 2;
    const int64_t most_blocks_per_sm = problem_.reduces ? 16 : 256;
    for (int64_t blocks_per_sm = 0; blocks_per_sm <= most_blocks_per_sm;
         blocks_per_sm = std::max<int64_t>(1, blocks_per_sm * growth)) {
      const int64_t row_parts = std::clamp(blocks_per_sm * input_.device.sms / tiles, fewest, most_row_parts(plan));
      if (row_parts == previous || row_parts > int32_limit / plan.column_parts) continue;
      previous = row_parts;
      plan.row_parts = static_cast<int>(row_parts);
      give_each_slice_a_team(plan);
      if (fill_ring(plan, 1)) offer(plan);
    }
  }

  /// Lanes that lie side by side in memory should cover whole sectors and lines.
  [[nodiscard]] int lane_multiple(int64_t lanes) const {
    if (problem_.across || lanes <= 2) return 1;
    return lanes >= 16 ? 8 : 2;
  }

  /// A short tile can often take the same number of steps with fewer warps, and each warp adds to its latency.
  void shed_idle_warps(norm_plan& plan) const {
    const int64_t steps = step_count(problem_, plan);
    if (steps == 0) return;
    const int64_t needed = ceil_div(problem_.rows, steps * plan.row_parts);
    norm_plan leaner = plan;
    leaner.lanes = static_cast<int>(round_up(needed, lane_multiple(plan.lanes)));
    if (leaner.threads() < plan.threads()) plan = leaner;
  }

  void give_each_slice_a_team(norm_plan& plan) const {
    plan.teams = static_cast<int>((std::min)(slice_count(problem_, plan), int32_limit / plan.team_size()));
  }

  /// Sets the deepest useful ring that lets this many blocks share an SM. False if there is none.
  bool fill_ring(norm_plan& plan, int blocks_per_sm) const {
    const bool keeps = keeps_on_chip(problem_, plan);
    const int64_t steps = step_count(problem_, plan);
    const auto bytes_at = [&](int depth) {
      plan.depth = depth;
      return lay_out_shared(problem_, plan).bytes;
    };
    if (problem_.walker != walker_kind::strided) {
      const int least = lookahead(problem_, plan);
      const int shallowest = bytes_at(least);
      const int per_step = bytes_at(least + 1) - shallowest;
      const int spare = (std::max)(0, shared_budget(input_.device, blocks_per_sm) - shallowest);
      plan.depth = static_cast<int>(std::min<int64_t>(steps, least + (keeps ? spare / per_step : 0)));
    }
    const int bytes = lay_out_shared(problem_, plan).bytes;
    return resident_blocks(input_.device, input_.kernel, plan.threads(), bytes) >= blocks_per_sm;
  }

  void offer(const norm_plan& plan) {
    // The first test keeps the products in the workspace's layout from overflowing.
    if (plan.row_parts > 1 && !product_fits(problem_.columns, plan.row_parts)) return;
    if (step_count(problem_, plan) > max_steps) return;
    if (lay_out_workspace(problem_, plan).bytes <= problem_.workspace_bytes) visit_(plan);
  }

  [[nodiscard]] int64_t most_row_parts(const norm_plan& plan) const {
    return std::max<int64_t>(1, ceil_div(problem_.rows, plan.lanes));
  }
  [[nodiscard]] bool forced() const { return input_.schedule != schedule::automatic; }
  [[nodiscard]] bool allows(schedule kind) const { return !forced() || input_.schedule == kind; }

  const planner_input& input_;
  const norm_problem& problem_;
  Visitor& visit_;
};

/// The problem must have at least one column.
template <class Visitor>
void for_each_candidate(const planner_input& input, Visitor visit) {
  candidate_generator<Visitor>(input, visit).run();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
