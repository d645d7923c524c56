// A skip before the statistics, and a second dy and dsum in backward.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;

namespace {

/// Tall enough that some plans read part of the sum again.
norm_case on_each_walker_and_schedule(norm_kind kind, activation function) {
  const int walker = GENERATE(0, 1, 2, 3);
  const shape sizes = walker == 2 ? shape{2, 24, 23, 19} : shape{2, 24, 16, 24};
  norm_case test = group_norm_case(sizes, 3, dtype::f16);
  test.place_all(walker == 0 ? channels_last(sizes) : channels_first(sizes));
  if (walker == 3) test.y = test.dy = channels_last(sizes);
  test.kind = kind;
  test.activation = function;
  test.options.schedule =
      GENERATE(ns::schedule::two_kernels, ns::schedule::block, ns::schedule::cluster, ns::schedule::grid);
  if (test.options.schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  return test;
}

} // namespace

TEST_CASE("skip sums match the reference on every walker and schedule", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker_and_schedule(norm_kind::group, activation::identity);
  test.bias = true;
  test.skip = test.dsum = test.x;
  CHECK_CLEAN(check(test));
  test.sum = test.x;
  test.dy2 = test.dy;
  test.options.plan_variant = 8;
  CHECK_CLEAN(check(test));
}

TEST_CASE("a ResNet block's two gradients match the reference on every walker and schedule", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker_and_schedule(norm_kind::batch, activation::relu);
  test.dy2 = test.dy;
  test.residual_mode = ns::residual_mode::before_activation;
  test.relu_mask = true;
  CHECK_CLEAN(check(test));
}

TEST_CASE("a sum that does not fit on chip is read again from where it was stored", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({1, 8, 9000}, 1));
  test.options.schedule = ns::schedule::block;
  test.in_place = true;
  test.skip = test.dy2 = test.x;
  if (GENERATE(false, true)) test.sum = test.x;
  CHECK_CLEAN(check(test));
}

TEST_CASE("the statistics are those of the sum as stored") {
  NEEDS_DEVICE();
  // Halves are 2 apart here, so the sum loses nearly all of a skip whose deviation is 0.5.
  norm_case test = in_either_layout(group_norm_case({1, 8, 512}, 1, dtype::f16).with_x({3000}));
  test.skip = test.sum = test.x;
  const norm_trial trial = run(test);
  double squares = 0;
  const double mean = trial.tensors().mean.read()[0];
  for (const double value : trial.tensors().sum.read()) squares += (value - mean) * (value - mean) / 4096;
  CHECK(squares < 0.22);
  CHECK(largest_gap(trial.tensors().rstd.read(), {1 / std::sqrt(squares + test.epsilon)}) < 1e-4);
}

TEST_CASE("a skip that is the same throughout each plane keeps the tuned path") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({3, 32, 8, 8}, 4, dtype::f16));
  test.skip = placement{{GENERATE(0, 32), 1, 0, 0}};
  test.sum = test.x;
  test.bias = true;
  CHECK(run(test).forward_plan.tuned);
}
