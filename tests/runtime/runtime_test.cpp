// What the library asks of the runtime and the driver, against stand-ins for both.
#include "fake_cuda.hpp"

#include <normshift/detail/platform/host/runtime.cuh>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace normshift::detail;
using normshift::status_code;

namespace {

void kernel(int /*parameters*/) {}

runtime_result query(cudaStream_t stream, launch_limits& limits) { return query_limits<kernel>(stream, limits); }

fake_cuda::state& fresh_state() { return fake_cuda::current() = {}; }

} // namespace

TEST_CASE("a context's limits are asked for once") {
  const fake_cuda::state& cuda = fresh_state();
  auto* const stream = fake_cuda::make_stream(0);
  launch_limits limits;
  for (int call = 0; call < 3; ++call) REQUIRE(query(stream, limits).error == nullptr);
  CHECK(cuda.kernels_prepared == 1);
  CHECK(cuda.pushed_contexts == 0);
}

TEST_CASE("a stream of another device is refused, and spoils nothing") {
  fake_cuda::state& cuda = fresh_state();
  auto* const stream = fake_cuda::make_stream(1);
  launch_limits limits;
  for (int round = 0; round < 2; ++round) {
    cuda.current_device = 0;
    const runtime_result refusal = query(stream, limits);
    REQUIRE(refusal.error != nullptr);
    CHECK(refusal.code == status_code::invalid_argument);
    cuda.current_device = 1;
    REQUIRE(query(stream, limits).error == nullptr);
    CHECK(limits.device.sms == fake_cuda::sms[1]);
  }
  CHECK(cuda.pushed_contexts == 0);
}

TEST_CASE("Hopper's PTX gets its approximate tanh only on Hopper") {
  const int gpu = GENERATE(90, 100, 120);
  fresh_state().binary_version = gpu;
  launch_limits limits;
  REQUIRE(query(fake_cuda::make_stream(0), limits).error == nullptr);
  CHECK((limits.kernel.checked_tanh != 0) == (gpu == 90));
}

TEST_CASE("code for a GPU older than Turing is unsupported") {
  fresh_state().ptx_version = GENERATE(61, 70);
  launch_limits limits;
  const runtime_result refusal = query(fake_cuda::make_stream(0), limits);
  REQUIRE(refusal.error != nullptr);
  CHECK(refusal.code == status_code::unsupported);
}

TEST_CASE("a failed launch keeps the runtime's code") {
  fresh_state().launch_result = cudaErrorLaunchOutOfResources;
  int parameters = 0;
  const runtime_result result = launch(kernel, {}, nullptr, parameters);
  CHECK(result.code == status_code::cuda_error);
  CHECK(result.runtime_code == cudaErrorLaunchOutOfResources);
}

// The driver's functions are looked up once, so this needs a process of its own.
TEST_CASE("a driver too old for a look-up leaves no error pending", "[old_driver]") {
  fake_cuda::state& cuda = fresh_state();
  cuda.driver_version = 11080;
  launch_limits limits;
  CHECK(query(fake_cuda::make_stream(0), limits).error == nullptr);
  CHECK(limits.device.sms == fake_cuda::sms[0]);
  CHECK(cuda.pending == cudaSuccess);

  cuda.pending = cudaErrorInvalidDevice;
  CHECK(driver_function<CUresult()>("cuCtxGetId", 12000) == nullptr);
  CHECK(cuda.pending != cudaSuccess);
}
