// Equal terms are all rounded the same way, so they are the worst case for a long sum.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

using namespace support;

namespace {

void check_dbeta(const norm_case& test) {
  const int64_t terms = product(test.sizes) / test.channels();
  const double exact = static_cast<double>(terms) * round_to(test.element, 0.1);
  const norm_trial trial = run(test);
  INFO(trial.backward_plan.text);
  CHECK(largest_gap(trial.tensors().dbeta.read(), {exact}) < 5e-6 * exact);
}

norm_case with_equal_terms(norm_case test) {
  test.with_x({0.1, 0.1, -0.2}); // A period of 3 gives every thread the same few squares.
  test.make_dy = [](int64_t, double) { return 0.1; };
  test.wants_dx = false; // It is 0, and no error is small relative to that.
  return test;
}

} // namespace

TEST_CASE("a thread that walks thousands of rows loses no accuracy", "[large]") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(with_equal_terms(either_norm({1, 4, 3 << 17}, 1)));
  test.options.schedule = ns::schedule::block;
  test.options.plan_variant = 1;
  check_dbeta(test);
}

TEST_CASE("the sum over a large batch loses no accuracy", "[large]") {
  NEEDS_DEVICE();
  check_dbeta(with_equal_terms(group_norm_case({harness::device_is_emulated() ? 3 << 16 : 3 << 20, 4}, 1)));
}

TEST_CASE("a walk of several chunks matches the reference", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(group_norm_case({1, 32, 9000}, 1, dtype::f16));
  test.activation = activation::silu;
  test.bias = true;
  test.options.schedule = GENERATE(ns::schedule::block, ns::schedule::grid);
  test.options.reserved_sms = harness::device_sms() - 1;
  test.options.plan_variant = 1;
  const norm_trial trial = run(test);
  CHECK(plan_of(trial.backward_call()).plan.steps > ns::detail::chunk_steps);
}
