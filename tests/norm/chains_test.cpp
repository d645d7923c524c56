// The stages that only `only` compiles, on each kernel and walker that has them.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

#include <cstring>
#include <utility>

using namespace support;

namespace {

norm_case chained_case(const shape& sizes, int64_t groups, bool last, dtype element = dtype::f16) {
  norm_case test = group_norm_case(sizes, groups, element);
  test.activation = element == dtype::f16 ? activation::silu : activation::relu;
  test.route = harness::route::every_stage;
  return last ? test.place_all(channels_last(sizes)) : test;
}

/// One for each of the three kernels, with the word that its plan has.
std::pair<norm_case, std::string> on_kernel(int kernel, bool last, dtype element = dtype::f16) {
  if (kernel == 0) return {chained_case({2, 16, 48, 48}, 2, last, element), last ? "columns" : "planes"};
  if (kernel == 1) return {chained_case({40, 64, 2, 2}, 4, last, element), "small_groups"};
  norm_case by_pixel = chained_case({2, 24, 4, 8}, 1, false, element);
  by_pixel.sample_axes = 2;
  if (last) by_pixel.y = by_pixel.dy = channels_last(by_pixel.sizes);
  return {by_pixel, "pixels"};
}

/// Splits x and dx at this channel, and checks the word that both plans have.
void run_joined(norm_case test, int64_t join, bool last, const std::string& word) {
  const auto place = [&](int64_t channels) {
    return last ? channels_last(test.sizes_with(1, channels)) : channels_first(test.sizes_with(1, channels));
  };
  test.join = join;
  test.x_parts = test.dx_parts = {place(join), place(test.channels() - join)};
  const norm_trial trial = run(test);
  CHECK_THAT(trial.forward_plan.text, Catch::Matchers::ContainsSubstring(word));
  CHECK_THAT(trial.backward_plan.text, Catch::Matchers::ContainsSubstring(word));
}

void require_refusal(const norm_trial& trial, const harness::norm_call& call, const std::string& words) {
  const ns::status result = invoke(call);
  harness::synchronize(nullptr);
  CHECK(result.code() == ns::status_code::invalid_argument);
  CHECK_THAT(result.message(), Catch::Matchers::ContainsSubstring(words));
  CHECK(trial.tensors().y.untouched());
  CHECK(trial.tensors().dgamma.untouched());
}

} // namespace

TEST_CASE("maps of scale and shift run on every kernel", "[schedules]") {
  NEEDS_DEVICE();
  auto [test, kernel] = on_kernel(GENERATE(0, 1, 2), GENERATE(false, true));
  test.scale_map = test.shift_map = test.x;
  test.scale_map_plus_one = kernel == "columns";
  CHECK_THAT(run(test).forward_plan.text, Catch::Matchers::ContainsSubstring(kernel));
}

TEST_CASE("a second dy is not taken for the residual's gradient behind a map") {
  NEEDS_DEVICE();
  norm_case test = on_kernel(0, true, dtype::f32).first;
  test.scale_map = test.dy2 = test.x;
  test.residual_mode = GENERATE(ns::residual_mode::before_activation, ns::residual_mode::after_activation);
  run(test);
}

TEST_CASE("y is converted on every kernel", "[schedules]") {
  NEEDS_DEVICE();
  const auto [from, to] = GENERATE(table<dtype, dtype>({{dtype::f16, dtype::e4m3}, {dtype::f32, dtype::bf16}}));
  auto [test, kernel] = on_kernel(GENERATE(0, 1, 2), from == dtype::f16, from);
  test.y_type = to;
  test.y_scale = 200;
  test.y_device_scale = 0.75;
  test.amax = true;
  CHECK_THAT(run(test).forward_plan.text, Catch::Matchers::ContainsSubstring(kernel));
}

TEST_CASE("FP8 rounds to even and saturates, for every half that it is given") {
  NEEDS_DEVICE();
  // With a gamma of 0, y is the residual.
  norm_case test = chained_case({1, 1, 1 << 16}, 1, false, dtype::f32);
  test.make_gamma = test.make_beta = [](int64_t, double) { return 0; };
  test.residual_mode = ns::residual_mode::after_activation;
  test.y_type = GENERATE(dtype::e4m3, dtype::e5m2);
  const norm_trial trial(test);
  values halves;
  for (uint32_t bits = 0; bits < 1U << 16; ++bits) halves.push_back(harness::decode(dtype::f16, &bits));
  trial.tensors().residual.write(halves);
  REQUIRE(invoke(trial.forward_call()).ok());
  harness::synchronize(nullptr);
  const values y = trial.tensors().y.read();
  CHECK(std::equal(y.begin(), y.end(), halves.begin(), [&](double got, double half) {
    return std::isnan(half) ? std::isnan(got) : got == harness::round_to(*test.y_type, half);
  }));
}

TEST_CASE("a group may straddle a join", "[schedules]") {
  NEEDS_DEVICE();
  const auto [last, join, walker] =
      GENERATE(table<bool, int64_t, std::string>({{true, 16, "columns"}, {false, 5, "planes"}, {true, 5, "strided"}}));
  norm_case test = chained_case({2, 24, 8, 16}, 2, last);
  if (GENERATE(false, true)) test.sum = test.dsum = test.dy2 = test.x;
  run_joined(test, join, last, walker);
}

TEST_CASE("a join runs on the kernels that keep their groups in registers", "[schedules]") {
  NEEDS_DEVICE();
  const bool last = GENERATE(false, true);
  const auto [test, kernel] = on_kernel(GENERATE(1, 2), last);
  run_joined(test, 8, last && kernel != "pixels", kernel);
}

TEST_CASE("inputs are upsampled on every kernel", "[schedules]") {
  NEEDS_DEVICE();
  const bool last = GENERATE(false, true);
  auto [test, kernel] = on_kernel(GENERATE(0, 1, 2), last);
  const auto place = [&](const shape& sizes) { return last ? channels_last(sizes) : channels_first(sizes); };
  test.scale_map = test.upsampled({0, 0, 1, 1}, place);
  test.skip = test.upsampled({0, 0, 0, 2}, place);
  CHECK_THAT(run(test).forward_plan.text, Catch::Matchers::ContainsSubstring(kernel == "planes" ? "strided" : kernel));
}

TEST_CASE("dy has 16 bits on every kernel", "[schedules]") {
  NEEDS_DEVICE();
  const bool last = GENERATE(false, true);
  auto [test, kernel] = on_kernel(GENERATE(0, 1, 2), last, dtype::f32);
  test.dy_type = last ? dtype::bf16 : dtype::f16;
  CHECK_THAT(run(test).backward_plan.text, Catch::Matchers::ContainsSubstring(kernel));
}

TEST_CASE("wide pixels of float stay in registers with a map and a dy of 16 bits", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = chained_case({2, 1280, 2, GENERATE(3, 4)}, 1, false, dtype::f32);
  test.sample_axes = 2;
  test.shift_map = test.x;
  test.dy_type = dtype::bf16;
  CHECK_THAT(run(test).backward_plan.text, Catch::Matchers::ContainsSubstring("pixels"));
}

TEST_CASE("both norms give the mean of y over each plane", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = on_kernel(0, GENERATE(false, true)).first;
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.plane_mean = true;
  run(test);
}

TEST_CASE("without a norm, a bias, an upsampling, a change of layout and a pad are exact", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = chained_case({2, 16, 2, 6, 8}, 1, true, dtype::f32);
  test.mode = statistics_mode::none;
  test.gamma = test.beta = false;
  test.bias = test.shared_rows = true;
  test.x = test.upsampled({0, 0, 1, 1, 1}, [](const shape& sizes) { return channels_last(sizes); });
  test.padding = {{2, 1, 1}, {0, 1, 1}};
  test.y = test.dy = GENERATE(false, true) ? channels_last(test.padded_sizes()) : placement{};
  const norm_trial trial = run(test);
  values exact = trial.exact_forward().y.gather(padding_sources(test, ns::padding_mode::zeros)).all();
  for (double& value : exact) value = harness::round_to(dtype::f32, value);
  CHECK(trial.tensors().y.read() == exact);
}

TEST_CASE("a forward that has no meaning names its parts, and writes nothing") {
  NEEDS_DEVICE();
  norm_case test = chained_case({2, 8, 3, 4}, 2, false);
  test.padding = {{2}};
  test.cached_frames = test.next_frames = 2;
  test.join = 4;
  test.x_parts.emplace();
  test.skip.emplace();
  const norm_trial trial(test);
  const auto refuses = [&](const std::string& words, auto change) {
    harness::norm_call call = trial.forward_call();
    change(std::get<harness::group_forward>(call.args));
    require_refusal(trial, call, words);
  };
  using args = harness::group_forward;
  const auto convert = [](args& given) { given.converted_y.view = std::exchange(given.y, {}); };
  refuses("cached frames (2) must be from 0 to padding.before[0] (1)",
          [](args& given) { given.padding.before[0] = 1; });
  refuses("cache.sizes[3] (3)", [](args& given) { given.cache.desc.sizes[3] = 3; });
  refuses("next_cache has 6 frames", [](args& given) { given.next_cache.desc.sizes[2] = 6; });
  refuses("overlaps cache", [](args& given) { given.next_cache.data = const_cast<void*>(given.cache.data); });
  refuses("overlaps next_cache", [](args& given) { given.next_cache.data = given.y.data; });
  refuses("next_cache is given but y is null", [](args& given) { given.y = {}; });
  refuses("x2.sizes[2] (2)", [](args& given) { given.x2.desc.sizes[2] = 2; });
  refuses("x2 is null", [](args& given) { given.x2.data = nullptr; });
  refuses("overlaps x2", [](args& given) { given.x2.data = given.y.data; });
  refuses("scale_map is null", [](args& given) { given.scale_map.desc = given.skip.desc; });
  refuses("y cannot be upsampled", [](args& given) { given.y.desc.repeat_log2[0] = 1; });
  refuses("x2 cannot be upsampled", [](args& given) { given.x2.desc.repeat_log2[1] = 1; });
  refuses("cache cannot be upsampled", [](args& given) { given.cache.desc.repeat_log2[1] = 1; });
  refuses("skip must be upsampled by powers of two",
          [](args& given) { given.skip.desc = ns::upsampled(given.skip.desc, 1, 3); });
  refuses("overlaps plane_mean", [](args& given) { given.plane_mean = {given.y.data, 8}; });
  refuses("cannot be combined with statistics by pixel",
          [](args& given) { given.plane_mean = {given.mean, 8}, given.sample_axes = 2; });
  refuses("normalise = false cannot be combined with split phases or moving",
          [](args& given) { given.normalise = false, given.running_mean = given.mean; });
  refuses("takes the place of y", [](args& given) { given.converted_y.view = given.y; });
  refuses("converted_y cannot be combined with a skip", convert);
  refuses("cache cannot be combined with converted_y", [&](args& given) { convert(given), given.skip = {}; });
  refuses("converted_y.format (9)", [&](args& given) {
    convert(given);
    std::memset(&given.converted_y.format, 9, 1);
  });
}

TEST_CASE("a backward that has no meaning names its parts, and writes nothing") {
  NEEDS_DEVICE();
  norm_case test = chained_case({2, 8, 3, 4}, 2, false);
  test.padding = {{1}};
  test.join = 4;
  test.x_parts = test.dx_parts = joined_parts{};
  test.shift_map.emplace();
  const norm_trial trial(test);
  const auto refuses = [&](const std::string& words, auto change) {
    harness::norm_call call = trial.backward_call();
    change(std::get<harness::group_backward>(call.args));
    require_refusal(trial, call, words);
  };
  using args = harness::group_backward;
  refuses("dx2 is given but dx is null", [](args& given) { given.dx = {}; });
  refuses("dx.sizes[1] (3) must equal x.sizes[1] (4)", [](args& given) { given.dx.desc.sizes[1] = 3; });
  refuses("overlaps dx", [](args& given) { given.dx2.data = given.dx.data; });
  refuses("converted_dy must be f16 or bf16, for an x of float",
          [](args& given) { given.converted_dy.view = std::exchange(given.dy, {}); });
  refuses("dy cannot be upsampled", [](args& given) { given.dy.desc.repeat_log2[1] = 1; });
  refuses("shift_map has rank 0", [](args& given) { given.shift_map = {}; });
  refuses("reflect needs dx, and cannot be combined with dx2",
          [](args& given) { given.padding.mode = ns::padding_mode::reflect; });
}
