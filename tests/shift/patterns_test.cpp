// The built-in patterns against their published definitions, and the properties that any shift has.
#include "../support/shift_trial.hpp"
#include "../support/suite.hpp"
#include "../support/variants.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <numeric>

using namespace support;
using harness::pattern_kind;

namespace {

shift_case in_either_layout(const shape& sizes, const harness::pattern& pattern, dtype element = dtype::f32) {
  const placement place = either_layout(sizes);
  return {sizes, pattern, element, harness::activation::identity, place, place};
}

/// Runs both directions on planes that each count up from `first`.
shift_trial run_on_counting_planes(const shift_case& test, double first) {
  values counting(static_cast<std::size_t>(product(test.sizes)));
  const std::size_t plane = counting.size() / static_cast<std::size_t>(test.sizes[0] * test.sizes[1]);
  for (std::size_t i = 0; i < counting.size(); ++i) counting[i] = first + static_cast<double>(i % plane);
  shift_trial trial(test);
  trial.load(counting, counting);
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
  return trial;
}

values planes(const device_tensor& tensor, std::ptrdiff_t size, std::initializer_list<std::ptrdiff_t> channels) {
  const values all = tensor.read();
  values picked;
  for (const std::ptrdiff_t channel : channels)
    picked.insert(picked.end(), all.begin() + channel * size, all.begin() + (channel + 1) * size);
  return picked;
}

} // namespace

TEST_CASE("ShiftNet's golden values") {
  NEEDS_DEVICE();
  const shift_trial trial =
      run_on_counting_planes(in_either_layout({1, 64, 18, 18}, {pattern_kind::shiftnet, 7, 2}), 0);
  const values channel = planes(trial.dx, 324, {8});
  CHECK(channel[13] == 89);
  CHECK(channel[13 * 18 + 13] == 323);
  for (std::size_t i = 0; i < channel.size(); ++i) {
    if (i / 18 >= 14 || i % 18 >= 14) CHECK(channel[i] == 0);
  }
  CHECK(planes(trial.y, 324, {49, 63}) == planes(trial.x, 324, {49, 63}));
}

TEST_CASE("TSM reads the next frame, then the previous one, then its own") {
  NEEDS_DEVICE();
  const shift_trial trial = run_on_counting_planes(in_either_layout({1, 16, 3}, {pattern_kind::temporal, 8}), 1);
  CHECK(planes(trial.y, 3, {1, 2, 3, 4}) == values{2, 3, 0, 0, 1, 2, 0, 1, 2, 1, 2, 3});
}

TEST_CASE("AS-MLP cuts channels as torch.chunk does, and rolls the first run towards index 0") {
  NEEDS_DEVICE();
  const shift_trial across = run_on_counting_planes(in_either_layout({1, 8, 2, 2}, {pattern_kind::axial, 3, 1, 1}), 1);
  CHECK(planes(across.y, 4, {2, 3, 5, 6}) == values{2, 0, 4, 0, 1, 2, 3, 4, 1, 2, 3, 4, 0, 1, 0, 3});
  const shift_trial down =
      run_on_counting_planes({{1, 3, 2, 2}, {pattern_kind::axial, 3, 1, 0}, dtype::f32, {}, {}, {}}, 1);
  CHECK(down.y.read() == values{3, 4, 0, 0, 1, 2, 3, 4, 0, 0, 1, 2});
}

TEST_CASE("ShiftViT moves left, right, up and down") {
  NEEDS_DEVICE();
  const shift_trial trial = run_on_counting_planes(in_either_layout({1, 12, 2, 2}, {pattern_kind::four_way, 12}), 1);
  CHECK(planes(trial.y, 4, {0, 1, 2, 3, 4}) == values{2, 0, 4, 0, 0, 1, 0, 3, 3, 4, 0, 0, 0, 0, 1, 2, 1, 2, 3, 4});
}

TEST_CASE("every shift kernel matches a plain loop", "[schedules]") {
  NEEDS_DEVICE();
  const auto [sizes, pattern] = GENERATE(table<shape, harness::pattern>({
      {{2, 40, 7, 7}, {pattern_kind::shiftnet, 3, 1}},
      {{1, 72, 40, 36}, {pattern_kind::shiftnet, 4, 1}},
      {{1, 296, 10, 10}, {pattern_kind::shiftnet, 17, 1}},
      {{1, 16, 9, 8}, {pattern_kind::shiftnet, 3, int64_t{1} << 60}},
      {{2, 64, 4, 6, 4}, {pattern_kind::temporal, 8}},
      {{1, 24, 700}, {pattern_kind::table, 1}},
      {{1, 13, 3, 5, 5}, {pattern_kind::custom}},
  }));
  shift_case test = in_either_layout(sizes, pattern, GENERATE(dtype::f16, dtype::f64));
  if (test.element == dtype::f64) test.activation = harness::activation::silu;
  CHECK_CLEAN(check(test));
}

TEST_CASE("shift takes mixed layouts, views and odd sizes", "[schedules]") {
  NEEDS_DEVICE();
  const auto [sizes, pattern] = GENERATE(table<shape, harness::pattern>({
      {{3, 37, 21, 19}, {pattern_kind::shiftnet, 3, 1}},
      {{40, 18, 2, 2}, {pattern_kind::shiftnet, 3, 1}},
      {{1, 9, 90, 70}, {pattern_kind::shiftnet, 3, 40}},
      {{2, 17, 3, 4, 5}, {pattern_kind::temporal, 8}},
  }));
  shift_case test = in_either_layout(sizes, pattern, dtype::f16);
  SECTION("the other layout") { test.y = test.x.strides[1] == 1 ? channels_first(sizes) : channels_last(sizes); }
  SECTION("a crop") { test.x = channels_first(sizes, shape(sizes.size(), 1)); }
  SECTION("no two elements of a box are neighbours") {
    test.x.strides = channels_first(sizes).strides;
    for (int64_t& stride : test.x.strides) stride *= 41;
  }
  SECTION("off a pack, with an activation") {
    test.x.offset = 3;
    test.activation = harness::activation::silu;
  }
  CHECK_CLEAN(check(test));
}

TEST_CASE("a batch that shift cuts into parts may end inside the last", "[large]") {
  NEEDS_DEVICE();
  const auto [sizes, element, function] = GENERATE(table<shape, dtype, harness::activation>({
      {{7, 3604, 7, 7}, dtype::f32, harness::activation::identity},
      {{10, 5048, 7, 7}, dtype::f16, harness::activation::identity},
      {{5, 90, 40, 36}, dtype::f64, harness::activation::silu},
  }));
  const placement place = channels_first(sizes);
  CHECK_CLEAN(check({sizes, {pattern_kind::shiftnet, 3, 1}, element, function, place, place}));
}

TEST_CASE("shift takes a large batch of 1x1 planes", "[large]") {
  NEEDS_DEVICE();
  CHECK_CLEAN(check({{harness::device_is_emulated() ? 64 : 8192, 1024, 1, 1}, {}, dtype::f16, {}, {}, {}}));
}

TEST_CASE("shift offsets may pass 2^31 and 2^32", "[huge]") {
  NEEDS_DEVICE();
  if (harness::device_free_bytes() < std::size_t{40} << 30) SKIP("needs 40 GiB of device memory");
  const int64_t far = (int64_t{1} << 31) + 64;
  const shape sizes = {3, 16, 2, 4};
  const shape strides =
      GENERATE_COPY(shape{far, 8, 4, 1}, shape{far, 1, 64, 16}, shape{64, 1, 2 * far, 16}, shape{far + 1, 8, 4, 1});
  CHECK_CLEAN(
      check({sizes, {}, dtype::f16, {}, {strides}, strides[1] == 1 ? channels_last(sizes) : channels_first(sizes)}));
}

TEST_CASE("backward is the adjoint of forward") {
  NEEDS_DEVICE();
  const auto kind = GENERATE(pattern_kind::shiftnet, pattern_kind::temporal, pattern_kind::axial,
                             pattern_kind::four_way, pattern_kind::table);
  const shift_trial trial(in_either_layout({2, 24, 9, 10}, {kind, 4}, dtype::f64));
  REQUIRE(trial.launch().ok());
  harness::synchronize(nullptr);
  const auto dot = [](const values& a, const values& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  CHECK(std::fabs(dot(trial.y.read(), trial.dy.read()) - dot(trial.x.read(), trial.dx.read())) < 1e-10);
}

TEST_CASE("no gradient passes back through a shift where its activation is flat") {
  NEEDS_DEVICE();
  shift_case test = in_either_layout({1, 8, 2, 4}, {pattern_kind::shiftnet, 1, 1});
  test.activation = GENERATE(harness::activation::relu, harness::activation::relu6);
  shift_trial trial(test);
  trial.load(values(64, -1), values(64, std::numeric_limits<double>::infinity()));
  REQUIRE(trial.launch().ok());
  harness::synchronize(nullptr);
  CHECK(trial.dx.read() == values(64, 0));
}

TEST_CASE("a refused shift names the cause and writes nothing") {
  NEEDS_DEVICE();
  const shift_trial trial({{2, 9, 4, 4}, {}, dtype::f32, {}, {}, {}});
  harness::shift_call call = trial.forward_call();
  auto& args = std::get<0>(call.args);
  const auto refused_for = [&](const std::string& cause) {
    const ns::status result = invoke(call);
    harness::synchronize(nullptr);
    CHECK(result.code() == ns::status_code::invalid_argument);
    CHECK_THAT(result.message(), Catch::Matchers::ContainsSubstring(cause));
    CHECK(trial.y.untouched());
  };

  SECTION("in place") {
    args.x = trial.y.const_view();
    refused_for("overlaps x");
  }
  SECTION("kernel size") {
    call.pattern.size = 0;
    refused_for("kernel_size (0)");
  }
  SECTION("dilation") {
    call.pattern.dilation = -1;
    refused_for("dilation (-1)");
  }
  SECTION("axis") {
    call.pattern = {pattern_kind::axial, 3, 1, 2};
    refused_for("axis (2)");
  }
  SECTION("table") {
    call.pattern.kind = pattern_kind::table;
    refused_for("offsets is null");
  }
  SECTION("an activation's backward without x") {
    call = trial.backward_call();
    call.activation = harness::activation::relu;
    refused_for("x has rank 0");
  }
}

TEST_CASE("each kernel applies a norm as it shifts", "[schedules]") {
  NEEDS_DEVICE();
  const shape sizes = {3, 16, 5, 6};
  const placement place =
      GENERATE_REF(channels_first(sizes), channels_last(sizes), channels_first(sizes, {0, 0, 1, 1}));
  CHECK_CLEAN(check({sizes, {}, dtype::f16, harness::activation::relu, place, place, 1, GENERATE(0, 4)}));
}

TEST_CASE("a shift's norm that has no meaning is refused, and nothing is written") {
  NEEDS_DEVICE();
  const shift_trial trial({{2, 8, 4, 4}, {}, dtype::f16, harness::activation::relu, {}, {}, 1, 2});
  const auto refuses = [&](const std::string& words, auto change) {
    harness::shift_call call = trial.forward_call();
    ns::known_norm<void> norm = call.norm.value_or(ns::known_norm<void>{});
    change(norm);
    call.norm = norm;
    CHECK_THAT(invoke(call).message(), Catch::Matchers::ContainsSubstring(words));
    CHECK(trial.y.untouched());
  };
  refuses("norm.groups (3)", [](auto& norm) { norm.groups = 3; });
  refuses("needs its mean", [](auto& norm) { norm.mean = nullptr; });
  refuses("either rstd or variance", [](auto& norm) { norm.variance = norm.rstd; });
  refuses("overlaps norm.gamma", [&](auto& norm) { norm.gamma = trial.y.data(); });
}
