// Lists a problem's plans. All that come out of here can be launched.
#pragma once

#include "rules.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Of a cluster. Hopper allows 16 blocks, but they are rarely faster, and compute-sanitizer's synccheck in CUDA 13.0
/// itself crashes on an mbarrier in so large a cluster.
inline constexpr int largest_team = 12;

enum class search_scope { shortlist, everything };

class candidate_generator {
public:
  /// A function and its state, so that the generator is compiled only once.
  struct visitor {
    void (*function)(void* state, const norm_plan&, const workspace_layout&);
    void* state;
  };

  NORMSHIFT_COLD candidate_generator(const planner_input& input, search_scope scope, visitor visit)
      : input_(input), problem_(input.problem), lists_all_(scope == search_scope::everything), visit_(visit) {
    for (int i = 1; i < input.builds->count; ++i) {
      const tile_build& chosen = input.builds->items[i];
      const build each = build_of(problem_.walker, problem_.backward, chosen);
      if (each.serves({problem_.needs | each.required, problem_.stages})) builds_[build_count_++] = {&chosen, each};
    }
  }

  /// Tiles of whole domains, then tiles that are a part of one. Joined pixels leave only tiles of whole rows.
  NORMSHIFT_COLD void run() {
    const int64_t own = problem_.thread_columns;
    if (problem_.joined_pixels > 1) {
      const int64_t domains = problem_.sample_columns / (problem_.domain_columns * problem_.joined_pixels);
      with_width(domains, problem_.sample_columns / own, 1, true);
      return;
    }
    const int64_t fewest_domains = own / std::gcd(problem_.domain_columns, own);
    const int64_t narrowest = fewest_domains * problem_.domain_columns / own;
    int64_t previous = 0;
    for (int64_t scale = 1; scale * narrowest <= max_block_threads; scale *= 2) {
      const int64_t slices = ceil_div(problem_.domains, scale * fewest_domains);
      const int64_t domains = round_up(ceil_div(problem_.domains, slices), fewest_domains);
      if (domains != previous) with_width(domains, domains * problem_.domain_columns / own, 1, scale == 1);
      previous = domains;
    }
    const int64_t least_width = ceil_div(narrowest, int32_limit); // A launch has only so many blocks.
    if (fewest_domains > 1 || least_width > max_block_threads) return;
    previous = 0;
    for (int64_t width = problem_.has(feature::row_major) ? 8 : 1; width < narrowest && width <= max_block_threads;
         width *= 2) {
      const int64_t splits = ceil_div(narrowest, (std::max)(width, least_width));
      if (splits != previous) with_width(1, ceil_div(narrowest, splits), splits, false);
      previous = splits;
    }
  }

private:
  NORMSHIFT_COLD void with_width(int64_t domains, int64_t across, int64_t column_splits, bool is_narrowest) {
    norm_plan tile;
    tile.build = input_.builds->items;
    tile.slice_domains = static_cast<int>(domains);
    tile.threads_across = static_cast<int>(across);
    tile.column_splits = static_cast<int>(column_splits);
    tile.slices = ceil_div(problem_.domains, domains);
    tile.threads_down = 0;
    for (int threads = max_block_threads / 4; threads <= max_block_threads; threads *= 2) {
      int down = threads / tile.threads_across;
      down -= down % row_multiple(down);
      down = static_cast<int>(std::min<int64_t>(down, std::max<int64_t>(1, problem_.rows)));
      // A transposed operand is read fastest in whole lines of memory.
      if (problem_.has(feature::transposed) && down > 0) with_height(tile, 1 << floor_log2(down), is_narrowest);
      with_height(tile, down, is_narrowest);
    }
  }

  /// Unless the tile has just had it.
  NORMSHIFT_COLD void with_height(norm_plan& tile, int down, bool is_narrowest) {
    if (down <= tile.threads_down) return;
    tile.threads_down = down;
    if (lists_all_ || rules::has_good_shape(input_, tile, is_narrowest)) with_tile(tile);
  }

  NORMSHIFT_COLD void with_tile(const norm_plan& tile) {
    if (!problem_.has(feature::reduces)) {
      streaming(tile, schedule::block);
      return;
    }
    if (allows(schedule::block) && tile.column_splits == 1) on_chip(tile, schedule::block, 1);
    if (allows(schedule::cluster)) clusters(tile);
    if (allows(schedule::grid)) grids(tile);
    // Two launches are hardly ever the fastest where a grid may be used.
    if (allows(schedule::two_kernels) && (lists_all_ || forced() || input_.grid_sms == 0))
      streaming(tile, schedule::two_kernels);
  }

  NORMSHIFT_COLD void clusters(const norm_plan& tile) {
    const int64_t most_splits = most_row_splits(tile);
    for (const int row_splits : {1, 2, 3, 4, 6, 8, 12}) {
      const int64_t team = int64_t{row_splits} * tile.column_splits;
      if (team > (std::min)(input_.kernel.max_cluster_blocks, int{largest_team})) return;
      if (!lists_all_ && !rules::is_good_cluster(problem_, tile, row_splits)) continue;
      if (team > 1 && (row_splits <= most_splits || (forced() && team == 2)))
        on_chip(tile, schedule::cluster, row_splits);
    }
  }

  /// A team for each slice, and as much of the tile on chip as each occupancy allows.
  NORMSHIFT_COLD void on_chip(norm_plan plan, schedule kind, int row_splits) {
    plan.schedule = kind;
    split_rows(plan, row_splits);
    shed_idle_warps(plan);
    give_each_slice_a_team(plan);
    // A cluster's mbarrier serves one slice.
    if (kind == schedule::cluster && plan.teams < plan.slices) return;
    if (!lists_all_ && !rules::has_good_walk(input_, plan)) return;
    const int arrays = choose_build(plan);
    int previous = -1;
    for (const int blocks_per_sm : {1, 2, 3, 4, 6}) {
      if (!fill_ring(plan, arrays, blocks_per_sm)) return;
      if (!lists_all_ && !rules::keeps_enough_on_chip(input_, plan, blocks_per_sm)) return;
      if (std::exchange(previous, plan.depth) != plan.depth) offer(plan);
      if (plan.depth <= least_depth(plan)) return;
    }
  }

  /// The device is filled once, and the teams take the slices in one wave or several.
  NORMSHIFT_COLD void grids(norm_plan plan) {
    plan.schedule = schedule::grid;
    const int most_blocks = (std::min)(4, resident_blocks(input_.device, input_.kernel, plan.threads(), 0));
    for (int blocks_per_sm = 1; blocks_per_sm <= most_blocks; ++blocks_per_sm) {
      const int64_t capacity = int64_t{blocks_per_sm} * input_.grid_sms / plan.column_splits;
      if (capacity == 0 || (!lists_all_ && !rules::has_good_occupancy(problem_, plan, blocks_per_sm, most_blocks)))
        continue;
      in_waves(plan, blocks_per_sm, capacity);
    }
  }

  /// `capacity` is the number of teams times their row splits.
  NORMSHIFT_COLD void in_waves(norm_plan plan, int blocks_per_sm, int64_t capacity) {
    const int64_t most_splits = most_row_splits(plan);
    const int budget = shared_budget(input_.device, blocks_per_sm);
    int64_t previous_teams = 0;
    for (int64_t wanted_splits = 1; previous_teams != 1; wanted_splits += ceil_div(wanted_splits, 4)) {
      const int64_t most_teams = std::clamp<int64_t>(capacity / wanted_splits, 1, plan.slices);
      if (previous_teams != 0 && most_teams >= previous_teams) continue;
      plan.teams = static_cast<int>(ceil_div(plan.slices, ceil_div(plan.slices, most_teams)));
      split_rows(plan, (std::min)(capacity / plan.teams, most_splits));
      if (problem_.joined_pixels > 1) fit_workspace(plan);
      // Further waves only pay while they shrink a tile that is still large.
      if (std::exchange(previous_teams, plan.teams) != 0 && plan.steps < short_lookahead) return;
      if (!lists_all_) {
        if (plan.row_splits > 1 && !rules::may_split_rows(problem_, plan)) return;
        if (plan.steps > rules::short_walk && !rules::has_good_walk(input_, plan)) continue;
      }
      if (blocks_per_sm == 1) with_stash(plan, budget);
      if (!lists_all_ && rules::needs_more_waves(problem_, plan, budget)) continue;
      if (!fill_ring(plan, choose_build(plan), blocks_per_sm)) continue;
      offer(plan);
      // More waves would keep no more on chip.
      if (!lists_all_ && (plan.depth == plan.steps || plan.depth == 0)) return;
    }
  }

  /// For tiles that cannot be narrower. Fewer blocks leave fewer messages.
  NORMSHIFT_COLD void fit_workspace(norm_plan& plan) const {
    while (plan.row_splits > 1 && lay_out_workspace(problem_, plan).bytes > problem_.workspace_bytes)
      split_rows(plan, plan.row_splits * 7 / 8);
  }

  /// The same grid with registers as more room, if its ring is too small and the build can run it.
  NORMSHIFT_COLD void with_stash(norm_plan plan, int budget_bytes) {
    if (!problem_.cheap_activation || plan.threads() > stashing_threads ||
        input_.device.registers_per_sm < stashing_registers)
      return;
    plan.stash = most_stashed_steps(problem_.backward, problem_.element_bytes);
    const int arrays = choose_build(plan);
    if (!plan.build->stashes() || !fill_ring(plan, arrays, 1)) return;
    if (!lists_all_ &&
        rules::needs_more_waves(problem_, plan, budget_bytes + plan.stash * ring_step_bytes(problem_, plan)))
      return;
    // The stash is filled at once, from slots whose loads have landed.
    plan.stash =
        static_cast<int>(std::min<int64_t>({plan.stash, plan.steps - plan.depth, plan.depth - least_depth(plan)}));
    if (plan.stash > 0) offer(plan);
  }

  /// Nothing is kept on chip, so the only choice is how many rows a block takes.
  NORMSHIFT_COLD void streaming(norm_plan plan, schedule kind) {
    plan.schedule = kind;
    const bool reduces = problem_.has(feature::reduces);
    const int64_t tiles = plan.slices * plan.column_splits;
    const int64_t most = most_row_splits(plan);
    const int64_t fewest = std::max<int64_t>(1, ceil_div(most, max_steps));
    const int most_blocks_per_sm = reduces ? 16 : 256;
    int64_t previous = 0;
    for (int64_t blocks_per_sm = 0; blocks_per_sm <= most_blocks_per_sm;
         blocks_per_sm = std::max<int64_t>(1, blocks_per_sm * (reduces ? 4 : 2))) {
      const int64_t row_splits = std::clamp(blocks_per_sm * input_.device.sms / tiles, fewest, most);
      if (row_splits == previous || row_splits > int32_limit / plan.column_splits) continue;
      previous = row_splits;
      split_rows(plan, row_splits);
      give_each_slice_a_team(plan);
      if (!lists_all_ && !reduces && blocks_per_sm < most_blocks_per_sm && !rules::has_good_walk(input_, plan))
        continue;
      if (fill_ring(plan, choose_build(plan), 1)) offer(plan);
    }
  }

  /// Threads that lie side by side in memory should cover whole sectors and lines.
  [[nodiscard]] int row_multiple(int threads_down) const {
    if (problem_.has(feature::transposed))
      return problem_.step_elements * (threads_down >= 2 * problem_.step_elements ? 2 : 1);
    if ((problem_.has(feature::row_major) && !problem_.has(feature::crossed)) || threads_down <= 2) return 1;
    return threads_down >= 16 ? 8 : 2;
  }

  void split_rows(norm_plan& plan, int64_t row_splits) const {
    plan.row_splits = static_cast<int>(row_splits);
    plan.steps = ceil_div(problem_.rows, plan.row_step());
  }

  /// A short tile can often take the same number of steps with fewer warps, and each warp adds to its latency.
  void shed_idle_warps(norm_plan& plan) const {
    if (plan.steps == 0) return;
    norm_plan leaner = plan;
    leaner.threads_down = static_cast<int>(
        round_up(ceil_div(problem_.rows, plan.steps * plan.row_splits), row_multiple(plan.threads_down)));
    if (leaner.threads() < plan.threads()) plan = leaner;
  }

  static void give_each_slice_a_team(norm_plan& plan) {
    plan.teams = static_cast<int>((std::min)(plan.slices, int32_limit / plan.team_size()));
  }

  /// Takes the most specialised build that serves the plan. Returns the shared memory that it then needs besides rings.
  int choose_build(norm_plan& plan) const {
    const feature_set needs = needs_of(problem_, plan);
    plan.build = input_.builds->items;
    for (int i = 0; i < build_count_; ++i) {
      if (builds_[i].second.serves({needs, problem_.stages})) plan.build = builds_[i].first;
    }
    return lay_out_arrays(problem_, plan, 0).bytes;
  }

  /// Packs wait in the ring as they arrive. Lines do not.
  [[nodiscard]] int least_depth(const norm_plan& plan) const {
    return problem_.walker == walker_kind::strided ? 0 : lookahead_of(problem_.backward, *plan.build);
  }

  /// Sets the deepest useful ring that lets this many blocks share an SM. False if there is none.
  bool fill_ring(norm_plan& plan, int array_bytes, int blocks_per_sm) const {
    const int least = least_depth(plan);
    const int spare = shared_budget(input_.device, blocks_per_sm) - array_bytes - ring_bytes(problem_, plan, least);
    const int more = keeps_on_chip(problem_, plan) && spare > 0 ? spare / ring_step_bytes(problem_, plan) : 0;
    plan.depth = static_cast<int>(std::min<int64_t>(plan.steps, least + more));
    plan.shared_bytes = array_bytes + ring_bytes(problem_, plan, plan.depth);
    return resident_blocks(input_.device, input_.kernel, plan.threads(), plan.shared_bytes) >= blocks_per_sm;
  }

  void offer(const norm_plan& plan) {
    if (!lists_all_ && !rules::occupies_device(input_, plan)) return;
    // The first test keeps the products in the workspace's layout from overflowing.
    if ((plan.row_splits > 1 && !product_fits(problem_.columns, plan.row_splits)) || plan.steps > max_steps) return;
    const workspace_layout workspace = lay_out_workspace(problem_, plan);
    if (workspace.bytes <= problem_.workspace_bytes) visit_.function(visit_.state, plan, workspace);
  }

  [[nodiscard]] int64_t most_row_splits(const norm_plan& plan) const {
    return std::max<int64_t>(1, ceil_div(problem_.rows, plan.threads_down));
  }
  [[nodiscard]] bool forced() const { return input_.schedule != schedule::automatic; }
  [[nodiscard]] bool allows(schedule kind) const { return !forced() || input_.schedule == kind; }

  const planner_input& input_;
  const norm_problem& problem_;
  bool lists_all_;
  visitor visit_;
  std::pair<const tile_build*, build>
      builds_[std::extent_v<decltype(tile_builds::items)>]; // Those that may serve the problem.
  int build_count_ = 0;
};

/// Calls `visit(plan, workspace_layout)`. The problem must have at least one column.
template <class Visitor>
void for_each_candidate(const planner_input& input, search_scope scope, Visitor visit) {
  const auto call = [](void* state, const norm_plan& plan, const workspace_layout& workspace) {
    (*static_cast<Visitor*>(state))(plan, workspace);
  };
  candidate_generator(input, scope, {call, &visit}).run();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
