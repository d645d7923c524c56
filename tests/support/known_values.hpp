// For tests that look at a case's values themselves.
#pragma once

#include "norm_trial.hpp"
#include "suite.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <limits>

namespace support {

/// Runs the case without judging it.
inline norm_trial run_unchecked(const norm_case& test) {
  norm_trial trial(test);
  INFO(describe(test));
  REQUIRE(trial.launch().ok());
  harness::synchronize(nullptr);
  return trial;
}

/// Runs the case, which must match the reference, so that a test can go on to look at the values.
inline norm_trial run(const norm_case& test) {
  norm_trial trial = run_unchecked(test);
  INFO(describe(test) << '\n' << trial.forward_plan.text << '\n' << trial.backward_plan.text);
  CHECK_CLEAN(trial.verify());
  return trial;
}

/// Repeats a test for each walker, and for planes that start inside a pack. A group that is small enough is run both on
/// tiles and on whatever the library picks, which then is mostly the kernel for small groups.
inline norm_case on_each_walker(norm_case test) {
  const int walker = GENERATE(0, 1, 2, 3);
  placement place = walker == 0 ? channels_last(test.sizes) : channels_first(test.sizes);
  place.offset = walker >= 2 ? 1 : 0;
  test.place_all(place);
  if (walker == 3) test.y.offset = test.dy.offset = 0;
  if (test.channels() / test.groups * test.plane() <= 8192) test.options.plan_variant = GENERATE(0, 1);
  return test;
}

/// `pattern` repeats.
inline double largest_gap(const values& got, const values& pattern) {
  double gap = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double here = std::fabs(got[i] - pattern[i % pattern.size()]);
    gap = std::isnan(here) ? std::numeric_limits<double>::infinity() : std::max(gap, here);
  }
  return gap;
}

} // namespace support
