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

TEST_CASE("backward adds the border of dy to the pixels that it repeats") {
  NEEDS_DEVICE();
  const auto [mode, dresidual] = GENERATE(table<ns::padding_mode, support::values>({
      {ns::padding_mode::zeros, {4, 8, 16, 32}},
      {ns::padding_mode::replicate, {1 + 2 + 4, 8, 16, 32 + 64}},
      {ns::padding_mode::reflect, {4, 2 + 8, 1 + 16 + 64, 32}},
  }));
  norm_case test = either_norm({1, 1, 4}, 1);
  test.padding = {{2}, {1}, mode};
  test.residual_mode = ns::residual_mode::after_activation;
  test.make_dy = [](int64_t index, double) { return std::ldexp(1, static_cast<int>(index)); };
  CHECK(run(test).tensors().dresidual.read() == dresidual);
}

TEST_CASE("a cache goes before y, and a chunk may be shorter than the next one") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1, 2, 1}, 1).with_x({-7, 7});
  test.padding = {{3}, {}, GENERATE(ns::padding_mode::zeros, ns::padding_mode::replicate)};
  test.cached_frames = 1;
  test.next_frames = 3;
  const norm_trial trial = run(test);
  const values& cache = trial.inputs().cache;
  const double repeats = test.padding.mode == ns::padding_mode::replicate ? 1 : 0;
  CHECK(largest_gap(trial.tensors().next_cache.read(),
                    {repeats * cache[0], cache[0], -1, repeats * cache[1], cache[1], 1}) < 1e-6);
}

TEST_CASE("a causal convolution's cache matches the reference", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 16, GENERATE(1, 3), 6, 8}, 2, dtype::f16);
  test.padding = {{2, 1, 1}, {0, 1, 1}, static_cast<ns::padding_mode>(GENERATE(0, 1))};
  test.cached_frames = GENERATE(0, 1, 2);
  test.next_frames = 2;
  if (GENERATE(false, true)) {
    test.place_all(channels_last(test.sizes));
    test.y = test.dy = channels_last(test.padded_sizes());
    test.cache = channels_last(test.sizes_with(2, test.cached_frames));
    test.next_cache = channels_last(test.sizes_with(2, test.next_frames));
  }
  run(test);
}
