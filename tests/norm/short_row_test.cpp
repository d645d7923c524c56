// Batch norm in channels-last, over pixels that make whole packs only together, and that end inside one.
#include "../support/known_values.hpp"
#include "../support/random_runs.hpp"
#include "../support/suite.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

#include <atomic>

using namespace support;

namespace {

void check_with_short_row(const norm_case& test) {
  const norm_trial trial = run(test);
  CHECK(plan_of(trial.forward_call()).input.problem.has(ns::detail::feature::short_row));
  CHECK(plan_of(trial.backward_call()).input.problem.has(ns::detail::feature::short_row));
}

} // namespace

TEST_CASE("a short row matches the reference on every schedule", "[schedules]") {
  NEEDS_DEVICE();
  const auto schedule =
      GENERATE(ns::schedule::two_kernels, ns::schedule::block, ns::schedule::cluster, ns::schedule::grid);
  if (schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  // Without the mask, only so few channels are joined in a small tensor.
  const bool has_mask = GENERATE(false, true);
  const shape sizes = has_mask ? shape{3, 29, 23, 7} : shape{3, 3, 83, 83};
  norm_case test = batch_norm_case(sizes, GENERATE(dtype::f16, dtype::f32, dtype::f64)).place_all(channels_last(sizes));
  test.activation = activation::relu;
  test.residual_mode = ns::residual_mode::before_activation;
  test.relu_mask = test.in_place = has_mask;
  if (has_mask) test.dy2 = test.dy;
  test.options.schedule = schedule;
  check_with_short_row(test);
}

TEST_CASE("a short row serves given statistics and split phases") {
  NEEDS_DEVICE();
  const shape sizes = {3, 3, 103, 101};
  norm_case test = batch_norm_case(sizes).place_all(channels_last(sizes));
  test.activation = activation::silu;
  SECTION("running statistics") { test.mode = statistics_mode::running; }
  SECTION("split phases") { test.parts = {3, 0}; }
  check_with_short_row(test);
}

TEST_CASE("random short rows match the reference", "[random]") {
  NEEDS_DEVICE();
  const int count = random_case_count(60, 1000);
  const int64_t max_elements = harness::device_is_emulated() ? 10000 : 300000;
  schedule_tally tally;
  std::atomic<int> short_rows{0};
  check_random_cases(count, [&](std::uint64_t seed, cudaStream_t stream) {
    const norm_case test = random_short_row_case(seed, max_elements);
    norm_case planned = test;
    planned.options = {};
    if (plan_of(norm_trial(planned, stream).forward_call()).input.problem.has(ns::detail::feature::short_row))
      ++short_rows;
    return check_any_schedule(test, tally, stream);
  });
  CHECK(short_rows >= count * 3 / 4);
}

TEST_CASE("a short row may be all of a walk's last chunk", "[schedules]") {
  NEEDS_DEVICE();
  const shape sizes = {1, 31, 4 * 4 * ns::detail::chunk_steps + 2};
  norm_case test = batch_norm_case(sizes).place_all(channels_last(sizes));
  test.make_x = [](int64_t, double normal) { return 10 + normal; };
  test.activation = activation::relu;
  test.residual_mode = ns::residual_mode::before_activation;
  test.relu_mask = true;
  test.options.schedule = ns::schedule::block;
  test.options.plan_variant = 1;
  const norm_trial trial = run(test);
  CHECK(plan_of(trial.forward_call()).plan.steps == ns::detail::chunk_steps + 1);
}
