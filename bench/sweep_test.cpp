// The planner against the recorded sweeps, which takes no GPU.
#include "sweep.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace {

std::vector<bench::swept_workload> sweep_of_either_card() {
  return bench::read_sweep(std::string(NORMSHIFT_RESULTS "/sweep_") + GENERATE("h100", "h200") + ".csv");
}

} // namespace

TEST_CASE("the planner's picks are within 5% of the sweep's best on average") {
  const bool held_out = GENERATE(false, true);
  const std::vector<double> slowdowns =
      slowdowns_of_picks(sweep_of_either_card(), normshift::detail::hopper_tuning, held_out);
  INFO((held_out ? "held out: " : "fitted to: ") << slowdowns.size() << " passes");
  REQUIRE(slowdowns.size() >= 50);
  CHECK(std::accumulate(slowdowns.begin(), slowdowns.end(), 0.0) / static_cast<double>(slowdowns.size()) <= 1.05);
}

TEST_CASE("the shortlist of each swept workload is short") {
  for (const bench::swept_workload& swept : sweep_of_either_card()) {
    int plans = 0;
    for_each_candidate(swept.input, ns::detail::search_scope::shortlist, [&](const auto&, const auto&) { ++plans; });
    INFO(swept.job.name);
    CHECK((plans >= 1 && plans <= 100));
  }
}
