// What only a GPU can show of kernels that are compiled at run time: their bits, their tuning and their loading.
#include "../support/random_runs.hpp"
#include "../support/shift_trial.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

#include <filesystem>
#include <random>

using namespace support;
using harness::kernels;

namespace {

struct outcome {
  std::string plans;
  std::vector<std::vector<char>> bytes;
};

outcome outcome_of(norm_case test, kernels compiled, cudaStream_t stream) {
  test.compiling.kernels = compiled;
  norm_trial trial(test, stream);
  if (const ns::status result = trial.launch(); !result.ok()) return {result.message(), {}};
  return {std::string(trial.forward_plan.text) + '\n' + trial.backward_plan.text, trial.output_bytes()};
}

/// One that nvcc has kernels for, if it is `for_nvcc`.
norm_case random_case(std::uint64_t seed, bool for_nvcc) {
  if (!for_nvcc && seed % 4 == 0) return random_chained_case(seed + 9000000, 60000);
  const auto plain_case = seed % 8 == 1 ? random_mixed_case : random_norm_case;
  norm_case test = (seed % 2 == 0 ? random_fused_case : plain_case)(seed + 9000000, 60000);
  if (test.route != harness::route::usual) test = random_norm_case(seed, 60000);
  test.parts.clear();
  if (for_nvcc) test.element = dtype::f16, test.activation = activation::relu;
  return test;
}

void check_same_outcomes(kernels first, kernels second, int count) {
  check_random_cases(count, [&](std::uint64_t seed, cudaStream_t stream) {
    const norm_case test = random_case(seed, first == kernels::nvcc);
    const outcome one = outcome_of(test, first, stream);
    const outcome other = outcome_of(test, second, stream);
    return one.plans == other.plans && one.bytes == other.bytes
               ? ""
               : describe(test) + '\n' + one.plans + '\n' + other.plans;
  });
}

} // namespace

TEST_CASE("general kernels have the plans and the bits of nvcc's", "[bits]") {
  NEEDS_DEVICE();
  check_same_outcomes(kernels::nvcc, kernels::general, random_case_count(0, 400));
}

TEST_CASE("constant shapes change neither a plan nor a bit", "[bits]") {
  NEEDS_DEVICE();
  check_same_outcomes(kernels::exact, kernels::constant_shapes, random_case_count(0, 64));
}

TEST_CASE("random shifts with constant shapes match a plain loop", "[bits]") {
  NEEDS_DEVICE();
  check_random_cases(random_case_count(0, 120), [](std::uint64_t seed, cudaStream_t stream) {
    shift_case test = random_shift_case(seed + 9000000, 100000);
    test.compiling.kernels = kernels::constant_shapes;
    return check(test, stream);
  });
}

// These constants draw out the fault of ptxas that `multiply_high_add` avoids.
TEST_CASE("a strided walk from its end divides rightly by a constant", "[bits]") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({486, 24, 5, 1, 1}, dtype::f64);
  test.float_parameters = true;
  test.mode = statistics_mode::running;
  test.residual_mode = ns::residual_mode::before_activation;
  test.x = {{1, 2435, 487, 1, 58440}};
  test.residual = channels_last(test.sizes);
  test.compiling.kernels = kernels::constant_shapes;
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("an exact kernel has the bits of nvcc's, where they have the same plan", "[bits]") {
  NEEDS_DEVICE();
  const int count = random_case_count(0, 64);
  std::atomic<int> compared = 0;
  check_random_cases(count, [&](std::uint64_t seed, cudaStream_t stream) {
    const norm_case test = random_case(seed, true);
    const outcome one = outcome_of(test, kernels::nvcc, stream);
    const outcome other = outcome_of(test, kernels::exact, stream);
    if (one.plans != other.plans) return std::string();
    ++compared;
    return one.bytes == other.bytes ? "" : describe(test) + '\n' + one.plans;
  });
  CHECK(compared >= count / 4);
}

// These two need a process that has loaded no kernel and read no cache.

TEST_CASE("a prepared first call ends beside a kernel that waits for it", "[.fresh]") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({2, 64, 96, 96}, 8, dtype::f16));
  test.activation = activation::relu;
  test.padding.after[0] = 1;
  test.y = test.dy = channels_first(test.padded_sizes());
  test.compiling.kernels = GENERATE(kernels::nvcc, kernels::exact, kernels::constant_shapes);
  norm_trial trial(test);
  test.options.prepare_only = true;
  REQUIRE(norm_trial(test).launch().ok());
  ns::status result;
  REQUIRE(harness::ends_on_few_sms(harness::device_sms() * 3 / 4, [&] {
    result = trial.launch();
    harness::synchronize(nullptr);
  }));
  REQUIRE(result.ok());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("a call that tunes gives the results of one call, and later calls give its bits", "[.tuning]") {
  NEEDS_DEVICE();
  static const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("normshift_tuning_" + std::to_string(std::random_device()()));
  setenv("NORMSHIFT_CACHE_DIR", folder.c_str(), 1);
  norm_case test = in_either_layout(either_norm({4, 64, 40, 40}, 8, dtype::f16));
  test.accumulate = test.in_place = true;
  test.compiling = {kernels::exact, true};
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
  test.compiling.tunes = false;
  CHECK((outcome_of(test, kernels::constant_shapes, nullptr).bytes == trial.output_bytes()));
  CHECK(std::distance(std::filesystem::directory_iterator(folder), {}) == 2); // Kernels and plans.
  std::filesystem::remove_all(folder);
}
