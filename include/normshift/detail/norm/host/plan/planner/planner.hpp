// Picks a plan, and remembers recent picks so that a repeated call does not search again.
#pragma once

#include "candidates.hpp"
#include "cost_model.hpp"

#include <cstring>
#include <optional>
#include <type_traits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The range of `options::plan_variant`. Unlike a pick, this visits every plan.
NORMSHIFT_COLD inline int count_plans(const planner_input& input) {
  int count = 0;
  for_each_candidate(input, search_scope::everything, [&](const norm_plan&, const workspace_layout&) { ++count; });
  return count;
}

NORMSHIFT_COLD inline std::optional<norm_plan> nth_plan(const planner_input& input, int index) {
  std::optional<norm_plan> found;
  for_each_candidate(input, search_scope::everything, [&](const norm_plan& plan, const workspace_layout&) {
    if (index-- == 0) found = plan;
  });
  return found;
}

/// An odd problem or device may have nothing on the shortlist.
inline std::optional<norm_plan> cheapest_plan(const planner_input& input, const tuning& numbers = hopper_tuning) {
  const cost_model model(input, numbers);
  std::optional<norm_plan> best;
  double lowest = 0;
  for (const search_scope scope : {search_scope::shortlist, search_scope::everything}) {
    if (best) break;
    for_each_candidate(input, scope, [&](const norm_plan& plan, const workspace_layout& workspace) {
      const double time = model.nanoseconds(plan, workspace.final_sums);
      if (best && time >= lowest) return;
      best = plan;
      lowest = time;
    });
  }
  return best;
}

/// Empty if no plan is feasible.
NORMSHIFT_COLD inline std::optional<norm_plan> choose_plan(const planner_input& input) {
  if (input.variant == 0) return cheapest_plan(input);
  const int count = count_plans(input);
  return count == 0 ? std::nullopt : nth_plan(input, (input.variant - 1) % count);
}

/// Not thread safe: each thread has its own.
class plan_cache {
public:
  std::optional<norm_plan> plan_for(const planner_input& input) { return find(input).plan; }

  /// `count_plans`, which is only worked out for callers that ask for a report.
  int count_for(const planner_input& input) {
    entry& known = find(input);
    if (known.count == 0) known.count = count_plans(input);
    return known.count;
  }

private:
  struct entry {
    planner_input input;
    std::optional<norm_plan> plan;
    int count = 0;
  };

  entry& find(const planner_input& input) {
    static_assert(std::has_unique_object_representations_v<planner_input>, "inputs are compared as bytes");
    const std::size_t set = hash(input) % sets;
    for (entry& known : entries_[set]) {
      if (known.plan && std::memcmp(&known.input, &input, sizeof input) == 0) return known;
    }
    entry& replaced = entries_[set][oldest_[set]++ % ways];
    replaced = {input, choose_plan(input), 0};
    return replaced;
  }

  static uint64_t hash(const planner_input& input) {
    uint64_t words[sizeof input / sizeof(uint64_t)];
    std::memcpy(words, &input, sizeof words);
    uint64_t mixed = 0;
    for (const uint64_t word : words) mixed = (mixed << 11 | mixed >> 53) + word;
    return (mixed ^ (mixed >> 32)) * 0x9e3779b97f4a7c15U >> 40;
  }

  // A network has a few dozen distinct layers, each with a forward and a backward.
  static constexpr int sets = 24;
  static constexpr int ways = 8;
  entry entries_[sets][ways];
  std::uint8_t oldest_[sets] = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
