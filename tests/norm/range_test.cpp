// The ends of the floating-point range: inside the documented one results are right, and beyond it right or NaN.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The values that are finite, and further than `allowed` times the largest exact value from their own.
int finite_and_wrong(const values& got, const expected& exact, double allowed) {
  double largest = 0;
  for (const double value : exact.all()) largest = std::max(largest, std::fabs(value));
  int wrong = 0;
  for (std::size_t i = 0; i < got.size(); ++i)
    wrong += std::isfinite(got[i]) && std::fabs(got[i] - exact[i]) > allowed * largest ? 1 : 0;
  return wrong;
}

} // namespace

TEST_CASE("squares that overflow float") {
  NEEDS_DEVICE();
  const dtype element = GENERATE(dtype::f32, dtype::bf16);
  // The CPU gets the same sum of squares from a sixteenth of the elements.
  const int64_t fewer = harness::device_is_emulated() ? 16 : 1;
  const auto [sizes, size] = GENERATE_COPY(table<shape, double>(
      {{{1, 1, 2}, 2e19}, {{1, 8, 64}, 2e19}, {{1, 8, (1 << 17) / fewer}, 2e16 * std::sqrt(fewer)}}));
  norm_case test = on_each_walker(either_norm(sizes, 1, element).with_x({size, -size}));
  test.wants_running = sizes[2] > 2; // The unbiased variance of two is beyond float, but not a tenth of it.
  CHECK(largest_gap(run(test).tensors().y.read(), {1, -1}) < 1e-6);
}

TEST_CASE("sums that overflow") {
  NEEDS_DEVICE();
  const auto [element, sizes, value] = GENERATE(table<dtype, shape, double>({{dtype::f32, {1, 1, 64}, 1e37},
                                                                             {dtype::f32, {1, 1, 2}, 3e38},
                                                                             {dtype::f32, {2, 8, 999}, 3e38},
                                                                             {dtype::bf16, {2, 8, 1024}, -3e38},
                                                                             {dtype::f64, {2, 8, 64}, 1.7e308}}));
  norm_case test = on_each_walker(either_norm(sizes, 1, element).with_x({value}));
  test.epsilon = GENERATE(1e-5, 1e-30);
  test.beta = true;
  test.make_beta = [](int64_t, double) { return 0.25; };
  if (element == dtype::f32 && GENERATE(false, true))
    test.parts = {test.kind == norm_kind::group ? sizes[2] : sizes[0], 0};
  const norm_trial trial = run_unchecked(test);
  CHECK(largest_gap(trial.tensors().y.read(), {0.25}) == 0);
  CHECK(largest_gap(trial.tensors().mean.read(), {round_to(element, value)}) == 0);
}

TEST_CASE("at any magnitude a result is right or not finite") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(either_norm({2, 8, 32}, 2));
  test.activation = activation::relu6; // It would turn an infinity into a believable number.
  test.epsilon = GENERATE(1e-5, 0.0);
  const int form = GENERATE(0, 1, 2);
  if (form == 1) test.parts = test.kind == norm_kind::group ? shape{8, 24} : shape{1, 1};
  if (form == 2 && test.kind == norm_kind::group) test.mode = statistics_mode::moving;
  for (const int exponent : {-30, -22, -19, -17, -9, 9, 17, 19, 20, 22, 24, 26, 30, 37}) {
    test.make_x = [exponent](int64_t, double normal) { return normal * std::pow(10.0, exponent); };
    const norm_trial trial = run_unchecked(test);
    CAPTURE(exponent, test.epsilon, form, describe(test));
    CHECK(finite_and_wrong(trial.tensors().y.read(), trial.exact_forward().y, 2e-6) == 0);
    CHECK(finite_and_wrong(trial.tensors().dx.read(), trial.exact_backward().dx, 1e-5) == 0);
    if (std::abs(exponent) <= 17 && (exponent >= -9 || test.epsilon == 0)) CHECK_CLEAN(trial.verify());
  }
}

TEST_CASE("squares that overflow double give NaN") {
  NEEDS_DEVICE();
  const norm_trial trial =
      run_unchecked(on_each_walker(either_norm({1, 8, 64}, 1, dtype::f64).with_x({1e200, -1e200})));
  const values y = trial.tensors().y.read();
  CHECK(std::all_of(y.begin(), y.end(), [](double value) { return std::isnan(value); }));
}

TEST_CASE("no gradient passes where the activation is flat, not even an infinite one") {
  NEEDS_DEVICE();
  const double bad = GENERATE(infinity, std::nan(""));
  norm_case test = on_each_walker(either_norm({1, GENERATE(1, 4), 4}, 1).with_x({-1, 0, 1, 2}));
  test.make_dy = [bad](int64_t index, double) { return values{bad, 1, 1, 2}[static_cast<std::size_t>(index % 4)]; };
  SECTION("ReLU") {
    test.activation = activation::relu;
    test.relu_mask = GENERATE(false, true);
    CHECK(largest_gap(run_unchecked(test).tensors().dx.read(), {0.2683, -0.3578, -0.0894, 0.1789}) < 1e-4);
  }
  SECTION("the others") {
    test.activation = GENERATE(activation::relu6, activation::hardswish);
    test.gamma = true;
    test.make_gamma = [](int64_t, double) { return 3; };
    const values dx = run_unchecked(test).tensors().dx.read();
    test.make_dy = [](int64_t index, double) { return values{0, 1, 1, 2}[static_cast<std::size_t>(index % 4)]; };
    CHECK(dx == run(test).tensors().dx.read());
  }
}
