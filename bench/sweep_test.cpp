// The planner against the recorded sweep, which takes no GPU.
#include "sweep.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

TEST_CASE("the planner's picks are within 5% of the sweep's best on average") {
  const bool held_out = GENERATE(false, true);
  double total = 0;
  int passes = 0;
  for (const bench::swept_workload& swept : bench::read_sweep(NORMSHIFT_RECORDED_SWEEP)) {
    if (swept.is_held_out() != held_out) continue;
    total += swept.slowdown(choose_plan(swept.input).value());
    ++passes;
  }
  INFO((held_out ? "held out: " : "fitted to: ") << passes << " passes");
  REQUIRE(passes >= 50);
  CHECK(total / passes <= 1.05);
}

TEST_CASE("the shortlist of each swept workload is short") {
  for (const bench::swept_workload& swept : bench::read_sweep(NORMSHIFT_RECORDED_SWEEP)) {
    int plans = 0;
    for_each_candidate(swept.input, ns::detail::search_scope::shortlist, [&](const auto&, const auto&) { ++plans; });
    INFO(swept.job.name);
    CHECK((plans >= 1 && plans <= 100));
  }
}
