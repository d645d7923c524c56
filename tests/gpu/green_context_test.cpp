// A context that has only 16 of the device's SMs.
#include "../support/norm_trial.hpp"
#include "../support/suite.hpp"
#include <harness/graph.hpp>

#include <catch2/generators/catch_generators.hpp>
#include <cuda.h>

#if CUDART_VERSION >= 12050

using namespace support;

namespace {

/// Through the runtime, so that the tests still load where there is no driver.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  harness::check_cuda(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault, nullptr));
  REQUIRE(function != nullptr);
  return reinterpret_cast<Function*>(function);
}

#define CALL_DRIVER(name, ...) REQUIRE(driver_function<decltype(name)>(#name)(__VA_ARGS__) == CUDA_SUCCESS)

/// Null if the device has no more than 16 SMs. It lives as long as the process.
cudaStream_t make_green_stream() {
  harness::check_cuda(cudaFree(nullptr));
  CUdevResource whole = {};
  CALL_DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  if (whole.sm.smCount <= 16) return nullptr;
  CUdevResource part = {};
  unsigned groups = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  CUstream stream = nullptr;
  CALL_DRIVER(cuDevSmResourceSplitByCount, &part, &groups, &whole, nullptr, 0, 16);
  CALL_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
  CALL_DRIVER(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  CALL_DRIVER(cuGreenCtxStreamCreate, &stream, context, CU_STREAM_NON_BLOCKING, 0);
  return stream;
}

} // namespace

TEST_CASE("a green context of 16 SMs runs norms eagerly and captured") {
  NEEDS_DEVICE();
  static auto* const stream = make_green_stream();
  if (stream == nullptr) SKIP("the device is too small to split");
  norm_case test = group_norm_case({1, 128, 96, 96}, 8, dtype::f16);
  const bool captured = GENERATE(true, false);
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.options.schedule = GENERATE(ns::schedule::automatic, ns::schedule::grid);
  norm_trial trial(test.place_all(GENERATE_COPY(channels_last(test.sizes), channels_first(test.sizes))), stream);
  const auto launch = [&] {
    const ns::status result = trial.launch();
    INFO(result.message() << '\n' << trial.forward_plan.text);
    REQUIRE(result.ok());
  };
  if (captured) {
    harness::graph(stream, launch).replay(stream);
  } else {
    launch();
  }
  CHECK_CLEAN(trial.verify());
}

#else

TEST_CASE("a green context of 16 SMs runs norms eagerly and captured") { SKIP("needs CUDA 12.5"); }

#endif
