// A border around y and dy.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;

TEST_CASE("each kind of border has its values") {
  NEEDS_DEVICE();
  const auto [mode, y] = GENERATE(table<ns::padding_mode, support::values>({
      {ns::padding_mode::zeros, {0, 0, -1.4, -0.2, 0.2, 1.4, 0}},
      {ns::padding_mode::replicate, {-1.4, -1.4, -1.4, -0.2, 0.2, 1.4, 1.4}},
      {ns::padding_mode::reflect, {0.2, -0.2, -1.4, -0.2, 0.2, 1.4, 0.2}},
  }));
  norm_case test = either_norm({1, 1, 4}, 1).with_x({-7, -1, 1, 7});
  test.padding = {{2}, {1}, mode};
  CHECK(largest_gap(run(test).tensors().y.read(), y) < 1e-6);
}

TEST_CASE("a causal convolution's padding matches the reference", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 16, 3, 6, 8}, 2, dtype::f16);
  test.padding = {{2, 1, 1}, {0, 1, 1}, static_cast<ns::padding_mode>(GENERATE(0, 1, 2))};
  test.sample_axes = GENERATE(0, 3);
  const bool last = GENERATE(false, true);
  if (last) {
    test.place_all(channels_last(test.sizes));
    test.y = test.dy = channels_last(test.padded_sizes());
  }
  const norm_trial trial = run(test);
  if (last) CHECK(trial.forward_plan.tuned);
}

TEST_CASE("lines write the ends of their rows", "[schedules]") {
  NEEDS_DEVICE();
  // The last line of a row is whole, short, or too short to hold what a reflection repeats.
  norm_case test = batch_norm_case({2, 3, 5, GENERATE(24, 26, 25)}, GENERATE(dtype::f16, dtype::f64));
  test.activation = activation::relu;
  const auto [before, after] = GENERATE(table<int64_t, int64_t>({{1, 1}, {1, 0}, {0, 1}}));
  test.padding = {{before, before}, {0, after}, static_cast<ns::padding_mode>(GENERATE(0, 1, 2))};
  run(test);
}

TEST_CASE("the border of an empty tensor is still written") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 4, 0}, 2);
  test.padding = {{1}, {2}};
  CHECK(run(test).tensors().y.read() == values(24, 0));
}

TEST_CASE("backward refuses a border that repeats pixels, and writes nothing") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 4, 8}, 2);
  test.padding = {{1}, {1}};
  const norm_trial trial(test);
  harness::norm_call call = trial.backward_call();
  std::get<harness::group_backward>(call.args).padding.mode =
      GENERATE(ns::padding_mode::replicate, ns::padding_mode::reflect);
  const ns::status result = invoke(call);
  harness::synchronize(nullptr);
  CHECK(result.code() == ns::status_code::unsupported);
  CHECK_THAT(result.message(), Catch::Matchers::ContainsSubstring("only padding_mode::zeros"));
  CHECK(trial.tensors().dx.untouched());
}
