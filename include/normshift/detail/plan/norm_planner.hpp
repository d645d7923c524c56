// Picks a plan, and remembers recent picks so that a repeated call does not search again.
#pragma once

#include "norm_cost.hpp"

#include <cstdio>
#include <cstring>
#include <limits>
#include <type_traits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct plan_choice {
  norm_plan plan;
  int variants = 0; ///< 0 if no plan is feasible.
};

inline planner_input make_planner_input(const norm_problem& problem, const device_limits& device,
                                        const kernel_limits& kernel, const options& chosen) {
  planner_input input{problem, device, kernel};
  input.schedule = chosen.schedule;
  if (device.cooperative_launch != 0 && chosen.allow_grid_barrier) {
    input.grid_sms = (std::max)(0, device.sms - chosen.reserved_sms);
  }
  return input;
}

/// Or else the candidate with the number `forced`, from 1.
inline plan_choice cheapest_plan(const planner_input& input, int forced = 0) {
  plan_choice choice;
  double lowest = std::numeric_limits<double>::infinity();
  for_each_candidate(input, [&](const norm_plan& plan) {
    if (++choice.variants != forced && forced != 0) return;
    if (const double cost = predict_microseconds(input, plan); cost < lowest) {
      lowest = cost;
      choice.plan = plan;
    }
  });
  return choice;
}

/// `variant` is as in `options::plan_variant`.
inline plan_choice choose_plan(const planner_input& input, int variant) {
  const plan_choice cheapest = cheapest_plan(input);
  if (variant == 0 || cheapest.variants == 0) return cheapest;
  return cheapest_plan(input, (variant - 1) % cheapest.variants + 1);
}

inline void print_plan(const planner_input& input, const norm_plan& plan, char* text, std::size_t bytes) {
  constexpr const char* schedules[] = {"automatic", "two_kernels", "block", "cluster", "grid"};
  constexpr const char* walkers[] = {"columns", "planes", "strided"};
  const norm_problem& problem = input.problem;
  std::snprintf(
      text, bytes,
      "%s %s domains=%d column_parts=%d row_parts=%d units=%d lanes=%d teams=%d depth=%d steps=%lld shared=%d "
      "registers=%d predicted_us=%.2f",
      schedules[static_cast<int>(plan.schedule)], walkers[static_cast<int>(problem.walker)], plan.slice_domains,
      plan.column_parts, plan.row_parts, plan.units, plan.lanes, plan.teams, plan.depth,
      printable(step_count(problem, plan)), lay_out_shared(problem, plan).bytes, input.kernel.registers,
      predict_microseconds(input, plan));
}

/// Not thread safe: each thread has its own.
class plan_cache {
public:
  plan_choice find_or_choose(const planner_input& input, int variant) {
    static_assert(std::has_unique_object_representations_v<planner_input>, "inputs are compared as bytes");
    entry* const set = entries_[hash(input) % sets];
    for (int way = 0; way < ways; ++way) {
      const entry& known = set[way];
      if (known.choice.variants > 0 && known.variant == variant &&
          std::memcmp(&known.input, &input, sizeof input) == 0) {
        return known.choice;
      }
    }
    std::copy_backward(set, set + ways - 1, set + ways);
    set[0] = {input, variant, choose_plan(input, variant)};
    return set[0].choice;
  }

private:
  struct entry {
    planner_input input;
    int variant = 0;
    plan_choice choice;
  };

  static uint64_t hash(const planner_input& input) {
    uint64_t words[sizeof input / sizeof(uint64_t)];
    std::memcpy(words, &input, sizeof words);
    uint64_t mixed = 0;
    for (const uint64_t word : words) mixed = ((mixed ^ (mixed >> 32)) + word) * 0x9e3779b97f4a7c15U;
    return mixed >> 40;
  }

  // A network has a few dozen distinct layers, each with a forward and a backward.
  static constexpr int sets = 32;
  static constexpr int ways = 8;
  entry entries_[sets][ways];
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
