// Groups that a block holds in registers, and batches of tiny planes on tiles.
#include "../support/known_values.hpp"
#include "../support/random_runs.hpp"
#include "../support/variants.hpp"

using namespace support;

namespace {

bool is_in_registers(const ns::plan_report& plan) {
  return std::string(plan.text).find("small_groups") != std::string::npos;
}

norm_trial run_in_registers(const norm_case& test) {
  norm_trial trial = run(test);
  INFO(describe(test) << '\n' << trial.forward_plan.text << '\n' << trial.backward_plan.text);
  CHECK(is_in_registers(trial.forward_plan));
  CHECK(is_in_registers(trial.backward_plan));
  CHECK(trial.backward_plan.variants > 0);
  return trial;
}

/// In part of a warp, in a few warps and in many, in whole packs and not.
norm_case with_each_size_of_group() {
  const auto [channels, groups] =
      GENERATE(table<int64_t, int64_t>({{24, 3}, {72, 2}, {67, 1}, {400, 1}, {1538, 1}, {2048, 1}}));
  return group_norm_case({5, channels}, groups);
}

} // namespace

TEST_CASE("small groups are held in registers, with any plane and in any layout", "[schedules]") {
  NEEDS_DEVICE();
  const auto [sizes, groups, last, element] = GENERATE(table<shape, int64_t, bool, dtype>({
      {{37, 768}, 1, true, dtype::f16},
      {{5, 3072}, 1, true, dtype::f32},
      {{5, 4100}, 1, true, dtype::f16},
      {{300, 32}, 1, true, dtype::bf16},
      {{33, 134}, 1, true, dtype::f64},
      {{70, 32, 2, 2}, 8, true, dtype::f16},
      {{70, 32, 2, 2}, 8, false, dtype::bf16},
      {{19, 64, 3, 3}, 8, false, dtype::f16},
      {{7, 80, 5, 5}, 5, false, dtype::f16},
      {{9, 300, 3}, 100, false, dtype::f32},
  }));
  norm_case test =
      group_norm_case(sizes, groups, element).place_all(last ? channels_last(sizes) : channels_first(sizes));
  test.activation = activation::silu;
  test.float_parameters = groups > 1;
  run_in_registers(test);
  test.x.offset = test.dx.offset = 1;
  run_in_registers(test);
}

TEST_CASE("a cluster holds a group of tiny planes that is too large for a block", "[schedules]") {
  NEEDS_DEVICE();
  if (!harness::device_has_clusters()) SKIP("no clusters");
  const auto [sizes, groups, element] = GENERATE(table<shape, int64_t, dtype>({
      {{harness::device_is_emulated() ? 19 : 400, 8208}, 1, dtype::f16},
      {{3, 20480}, 1, dtype::bf16},
      {{5, 8200}, 1, dtype::f16},
      {{3, 2560, 2, 2}, 2, dtype::f32},
      {{9, 2048}, 1, dtype::f64},
  }));
  norm_case test = group_norm_case(sizes, groups, element).place_all(channels_last(sizes));
  test.activation = activation::silu;
  if (element == dtype::bf16)
    test.make_x = [](int64_t index, double normal) { return (index % 20480 < 256 ? 1e4 : 0) + normal; };
  const norm_trial trial = run_in_registers(test);
  CHECK(trial.forward_plan.schedule == ns::schedule::cluster);
  CHECK(trial.backward_plan.schedule == ns::schedule::cluster);
}

TEST_CASE("a small group keeps its variance beside an offset or an outlier") {
  NEEDS_DEVICE();
  norm_case test = with_each_size_of_group();
  const int64_t size = test.channels() / test.groups;
  SECTION("an offset") {
    test.make_x = [](int64_t, double normal) { return 100 + 0.01 * normal; };
  }
  SECTION("outliers in the element, the line or the warp that pivots are taken from") {
    const int64_t outliers = GENERATE(1, 4, 128);
    test.make_x = [=](int64_t index, double normal) { return (index % size < outliers ? 1e4 : 0) + normal; };
  }
  run_in_registers(test);
}

TEST_CASE("a constant small group gives exactly beta") {
  NEEDS_DEVICE();
  const norm_trial trial = run_unchecked(with_each_size_of_group().with_x({GENERATE(0.05, 1e10, 3e38)}));
  CHECK(is_in_registers(trial.forward_plan));
  CHECK(largest_gap(trial.tensors().y.read(), {0}) == 0);
}

TEST_CASE("a NaN spoils neither the next small group nor the gradients of other channels") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({3, 33}, 3, dtype::f16);
  test.make_x = [](int64_t index, double normal) { return index == 11 ? std::nan("") : normal; };
  const norm_trial trial = run_unchecked(test);
  CHECK(is_in_registers(trial.backward_plan));
  for (const device_tensor* tensor : {&trial.tensors().y, &trial.tensors().dx, &trial.tensors().dgamma}) {
    const values result = tensor->read();
    int wrong = 0;
    for (std::size_t i = 0; i < result.size(); ++i) wrong += std::isnan(result[i]) != (i / 11 == 1) ? 1 : 0;
    CHECK(wrong == 0);
  }
}

TEST_CASE("random small groups match the reference", "[random]") {
  NEEDS_DEVICE();
  const int cases = random_case_count(150, 3000);
  std::atomic<int> in_registers = 0;
  check_random_cases(cases, [&](std::uint64_t seed, cudaStream_t stream) {
    // Without all that only tiles can do.
    norm_case test = random_norm_case(seed + 5000000, harness::device_is_emulated() ? 6000 : 30000);
    test.kind = norm_kind::group;
    test.options = {};
    test.parts.clear();
    test.mode = statistics_mode::batch;
    if (seed % 3 == 0) {
      test.residual_mode = ns::residual_mode::none;
      test.bias = test.scale = test.shift = test.relu_mask = false;
    }
    norm_trial trial(test, stream);
    if (const ns::status result = trial.launch(); !result.ok()) return result.message() + describe(test);
    in_registers += is_in_registers(trial.backward_plan) ? 1 : 0;
    const std::string faults = trial.verify();
    return faults.empty() ? faults : faults + describe(test) + '\n' + trial.backward_plan.text;
  });
  CHECK(in_registers > cases / 4);
}

TEST_CASE("tiles fold the shares of dgamma of a large batch", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1100, 16}, 2, dtype::f16);
  test.options.schedule = GENERATE(ns::schedule::two_kernels, ns::schedule::grid);
  test.accumulate = true;
  run(test);
}

TEST_CASE("tiles take a batch of tiny planes in parts", "[large]") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({3001, 64}, 2, dtype::f16);
  test.activation = activation::relu;
  test.bias = test.scale = true;
  test.options.plan_variant = 1; // Or the groups would be held in registers.
  SECTION("with a mask") {
    test.residual_mode = ns::residual_mode::before_activation;
    test.relu_mask = test.accumulate = true;
    test.options.schedule =
        harness::device_is_emulated() ? ns::schedule::block : GENERATE(ns::schedule::block, ns::schedule::grid);
  }
  SECTION("in split phases") {
    test.sizes.push_back(2);
    test.sizes[0] = 3501;
    test.parts = {1, 1};
  }
  const norm_trial trial = run(test);
  // A share for each plane would take more.
  CHECK(trial.backward_plan.workspace_bytes < static_cast<std::size_t>(test.samples() * test.channels() * 8));
}
