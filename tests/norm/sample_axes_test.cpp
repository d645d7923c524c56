// Statistics by frame and by pixel, and RMS norm.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;

namespace {

/// On the kernel for pixels, and on tiles.
norm_case pixels_of(const values& channels) {
  const auto count = static_cast<int64_t>(channels.size());
  norm_case test = group_norm_case({1, count, 8}, 1).with_x(channels);
  test.place_all(channels_last(test.sizes));
  test.make_x = [channels](int64_t index, double) { return channels[static_cast<std::size_t>(index / 8)]; };
  test.sample_axes = 1;
  test.options.plan_variant = GENERATE(0, 1);
  return test;
}

values first_pixel(const device_tensor& tensor) {
  values channels;
  const values all = tensor.read();
  for (std::size_t i = 0; i < all.size(); i += 8) channels.push_back(all[i]);
  return channels;
}

} // namespace

TEST_CASE("statistics by frame take a tuned path in both layouts", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({GENERATE(1, 2), 32, 3, 16, 40}, 2, dtype::f16));
  test.sample_axes = 1;
  test.bias = test.scale = GENERATE(false, true);
  const norm_trial trial = run(test);
  CHECK(trial.forward_plan.tuned);
  CHECK(trial.backward_plan.tuned);
}

TEST_CASE("statistics by pixel take a tuned path in both layouts", "[schedules]") {
  NEEDS_DEVICE();
  const auto [sizes, element, function] = GENERATE(table<shape, dtype, activation>({
      {{3, 96, 6, 10}, dtype::f16, activation::identity},
      {{2, 384, 2, 2, 3}, dtype::f16, activation::relu},
      {{2, 8, 400}, dtype::f32, activation::silu},
      {{1, 1280, 4, 4}, dtype::f32, activation::silu},
  }));
  norm_case test = in_either_layout(group_norm_case(sizes, 1, element));
  test.activation = function;
  test.sample_axes = static_cast<int>(sizes.size()) - 2;
  test.subtract_mean = GENERATE(false, true);
  if (GENERATE(false, true)) test.skip = test.sum = test.dy2 = test.dsum = test.x;
  const norm_trial trial = run(test);
  CHECK(trial.forward_plan.tuned);
  CHECK(trial.backward_plan.tuned);
}

TEST_CASE("statistics by pixel take ragged patches and mixed layouts", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({3, 42, 7, 7}, GENERATE(1, 2), dtype::f16);
  test.sample_axes = 2;
  test.x = test.dx = either_layout(test.sizes);
  if (GENERATE(false, true)) test.y = test.dy = channels_last(test.sizes);
  CHECK_CLEAN(check(test));
}

TEST_CASE("statistics by pixel are right on both sides of what the registers hold") {
  NEEDS_DEVICE();
  const auto [element, most] =
      GENERATE(table<dtype, int64_t>({{dtype::f16, 4096}, {dtype::f16, 9216}, {dtype::f32, 6144}}));
  norm_case test = in_either_layout(group_norm_case({1, most + GENERATE(0, 4), 5}, 1, element));
  test.sample_axes = 1;
  CHECK_CLEAN(check(test));
}

TEST_CASE("a pixel keeps its variance beside an offset or an outlier") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({2, 96, 64}, 1));
  test.sample_axes = 1;
  SECTION("an offset") {
    test.make_x = [](int64_t, double normal) { return 100 + 0.01 * normal; };
    CHECK_CLEAN(check(test));
  }
  SECTION("an outlier in the first channel") {
    test.make_x = [](int64_t index, double normal) { return index / 64 % 96 == 0 ? 1e4 : normal; };
    CHECK_CLEAN(check(test));
  }
}

TEST_CASE("RMS norm leaves the mean in") {
  NEEDS_DEVICE();
  norm_case test = pixels_of({1, 1, 7, 7});
  test.subtract_mean = false;
  CHECK(largest_gap(first_pixel(run(test).tensors().y), {0.2, 0.2, 1.4, 1.4}) < 1e-6);
}

TEST_CASE("least_length divides by the larger of the length and epsilon") {
  NEEDS_DEVICE();
  const auto [epsilon, y] =
      GENERATE(table<double, support::values>({{9, {0.2, 0.2, 1.4, 1.4}}, {20, {0.1, 0.1, 0.7, 0.7}}}));
  norm_case test = pixels_of({1, 1, 7, 7});
  test.subtract_mean = false;
  test.epsilon_mode = ns::epsilon_mode::least_length;
  test.epsilon = epsilon;
  CHECK(largest_gap(first_pixel(run(test).tensors().y), y) < 1e-6);
}

TEST_CASE("a pixel of zeros stays zeros with the epsilon of F.normalize") {
  NEEDS_DEVICE();
  norm_case test = pixels_of({0, 0, 0, 0});
  test.element = GENERATE(dtype::f16, dtype::f32);
  test.subtract_mean = false;
  test.epsilon_mode = ns::epsilon_mode::least_length;
  test.epsilon = 1e-12;
  CHECK(largest_gap(run(test).tensors().y.read(), {0}) == 0);
}
