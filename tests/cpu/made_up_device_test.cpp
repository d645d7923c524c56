// Random problems on made-up devices.
#include "../support/norm_trial.hpp"
#include "../support/shift_trial.hpp"
#include "../support/suite.hpp"
#include "emulator.hpp"
#include "made_up_devices.hpp"
#include <harness/planning.hpp>

#include <catch2/generators/catch_generators_range.hpp>

using namespace support;

namespace {

/// Puts the usual device back at the end of a test.
struct device_scope {
  explicit device_scope(const emulator::settings& chosen) { emulator::current() = chosen; }
  ~device_scope() { emulator::current() = {}; }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;
};

} // namespace

TEST_CASE("random norms match the reference on made-up devices", "[random]") {
  const auto device = GENERATE(range<std::size_t>(1, 4));
  schedule_tally tally;
  for (int i = 0; i < random_case_count(200, 0); ++i) {
    const std::uint64_t seed = 1000000 * device + static_cast<std::uint64_t>(i);
    const device_scope scope({emulator::made_up_devices().at(device), 0, seed});
    CHECK_CLEAN(check_any_schedule(random_norm_case(seed, i % 8 == 0 ? 60000 : 6000), tally));
  }
  const emulator::launch_limits limits = emulator::made_up_devices().at(device);
  CHECK_CLEAN(tally.shortfalls({ns::schedule::two_kernels, ns::schedule::block, ns::schedule::grid}, 0.75));
  if (limits.kernel.max_cluster_blocks > 1) CHECK_CLEAN(tally.shortfalls({ns::schedule::cluster}, 0.75));
}

TEST_CASE("random shifts match a plain loop on made-up devices", "[random]") {
  const auto device = GENERATE(range<std::size_t>(1, 4));
  for (int i = 0; i < random_case_count(80, 0); ++i) {
    const std::uint64_t seed = 1000000 * device + static_cast<std::uint64_t>(i);
    const device_scope scope({emulator::made_up_devices().at(device), 0, seed});
    CHECK_CLEAN(check(random_shift_case(seed, i % 4 == 0 ? 100000 : 6000)));
  }
}

TEST_CASE("a cluster that the device refuses gives way to another schedule") {
  norm_case test = batch_norm_case({4096, 8}, dtype::f32);
  test.options.plan_variant = 1;
  for (;; ++test.options.plan_variant) {
    norm_trial trial(test);
    REQUIRE(trial.launch().ok());
    REQUIRE(test.options.plan_variant <= trial.forward_plan.variants);
    const ns::detail::norm_plan plan = plan_of(trial.forward_call()).plan;
    if (plan.schedule == ns::schedule::cluster && plan.blocks() * plan.threads() > 2048 && plan.teams == 1) break;
  }
  const device_scope scope({{}, 1, 1});
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  CHECK(trial.forward_plan.schedule != ns::schedule::cluster);
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("a 16-bit SiLU keeps its accuracy on a GPU whose tanh has only the bits that PTX promises") {
  emulator::settings newer;
  newer.limits.kernel.checked_tanh = 0;
  const device_scope scope(newer);
  norm_case test = group_norm_case(GENERATE(shape{2, 32, 24, 24}, shape{300, 32}), 2, dtype::f16);
  test.activation = activation::silu;
  test.float_parameters = true;
  test.make_gamma = [](int64_t, double) { return 0.2; };
  test.make_beta = [](int64_t, double) { return -5.0; };
  CHECK_CLEAN(check(test));
}

TEST_CASE("the emulator fails a barrier that cannot complete") {
  emulator::launch_shape shape;
  shape.threads = 64;
  const auto result = emulator::run(shape, [] {
    if (emulator::here().thread != 5) emulator::sync_block();
  });
  REQUIRE(result.error != nullptr);
  CHECK(std::string(result.error).find("deadlock") == 0);
}
