// Graph capture, several streams at once, and the caller's own errors.
#include "../support/norm_trial.hpp"
#include "../support/shift_trial.hpp"
#include "../support/suite.hpp"
#include <harness/graph.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <future>

using namespace support;

// CTest also runs this in a process of its own, where its capture is the first call ever.
TEST_CASE("a captured norm replays with new data and a dirty workspace", "[capture]") {
  NEEDS_DEVICE();
  const harness::owned_stream stream = harness::make_stream();
  norm_case test = group_norm_case({2, 80, 32, 32}, 8, dtype::f16);
  test.options.schedule = GENERATE(ns::schedule::grid, ns::schedule::automatic, ns::schedule::two_kernels,
                                   ns::schedule::block, ns::schedule::cluster);
  if (test.options.schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.activation = activation::relu;
  test.wants_running = false;
  norm_trial trial(test.place_all(channels_last(test.sizes)), stream.get());
  const harness::graph calls(stream.get(), [&] { REQUIRE(trial.launch().ok()); });
  for (const std::uint64_t seed : {2, 3}) {
    trial.load(seed);
    calls.replay(stream.get());
    CHECK_CLEAN(trial.verify());
  }

  // The workspace now holds a whole set of believable partial sums, which belong to other data.
  const harness::norm_call call = trial.forward_call();
  std::vector<char> stale(call.workspace.bytes);
  harness::copy_to_host(stale.data(), call.workspace.data, stale.size());
  trial.load(4);
  harness::copy_to_device(call.workspace.data, stale.data(), stale.size());
  calls.replay(stream.get());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("a grid may be captured behind a copy, and where two streams join", "[capture]") {
  NEEDS_DEVICE();
  const harness::owned_stream stream = harness::make_stream();
  const harness::owned_stream side = harness::make_stream();
  norm_case test = group_norm_case({2, 80, 32, 32}, 8, dtype::f16);
  test.options.schedule = ns::schedule::grid;
  norm_trial trial(test.place_all(channels_last(test.sizes)), stream.get());
  const ns::workspace scratch = trial.forward_call().workspace;
  const harness::device_memory other = harness::allocate(256);
  cudaEvent_t event = nullptr;
  harness::check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const bool joins = GENERATE(false, true);
  const auto follow = [&](cudaStream_t first, cudaStream_t second) {
    harness::check_cuda(cudaEventRecord(event, first));
    harness::check_cuda(cudaStreamWaitEvent(second, event));
  };
  const harness::graph calls(stream.get(), [&] {
    if (joins) follow(stream.get(), side.get());
    harness::check_cuda(cudaMemcpyAsync(scratch.data, other.get(), 64, cudaMemcpyDeviceToDevice, stream.get()));
    if (joins) harness::check_cuda(cudaMemsetAsync(other.get() + 128, 0, 128, side.get()));
    if (joins) follow(side.get(), stream.get());
    REQUIRE(trial.launch().ok());
  });
  cudaEventDestroy(event);
  calls.replay(stream.get());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("a captured shift replays with new data", "[capture]") {
  NEEDS_DEVICE();
  const harness::owned_stream stream = harness::make_stream();
  const shape sizes = {2, 24, 8, 8};
  const placement place = GENERATE_COPY(channels_first(sizes), channels_last(sizes));
  shift_trial trial({sizes, {}, dtype::f16, {}, place, place}, stream.get());
  const harness::graph calls(stream.get(), [&] { REQUIRE(trial.launch().ok()); });
  trial.load(trial.dy.read(), trial.x.read());
  calls.replay(stream.get());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("eight host threads run full-size grids on their own streams") {
  NEEDS_DEVICE();
  std::vector<std::future<std::string>> threads;
  threads.reserve(8);
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    threads.push_back(std::async(std::launch::async, [seed]() -> std::string {
      const harness::owned_stream stream = harness::make_stream();
      norm_case test = group_norm_case({2, 64, 96, 96}, 4, dtype::f16);
      test.seed = seed;
      test.options.schedule = seed % 4 == 3 ? ns::schedule::automatic : ns::schedule::grid;
      norm_trial trial(test.place_all(seed % 2 == 0 ? channels_last(test.sizes) : channels_first(test.sizes)),
                       stream.get());
      for (int repeat = 0; repeat < 250; ++repeat) {
        if (const ns::status result = trial.launch(); !result.ok()) return result.message();
      }
      return trial.verify();
    }));
  }
  for (std::future<std::string>& thread : threads) CHECK_CLEAN(thread.get());
}

TEST_CASE("a refused launch gives the runtime's own code") {
  NEEDS_DEVICE();
  // The legacy stream cannot be used while a stream that it would wait for is being captured.
  const norm_trial trial(group_norm_case({1, 8, 64}, 1));
  REQUIRE(invoke(trial.forward_call()).ok());
  harness::synchronize(nullptr);
  cudaStream_t blocking = nullptr;
  harness::check_cuda(cudaStreamCreate(&blocking));
  harness::check_cuda(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeThreadLocal));
  const ns::status result = invoke(trial.forward_call());
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(blocking, &graph) == cudaErrorStreamCaptureInvalidated);
  cudaStreamDestroy(blocking);
  static_cast<void>(cudaGetLastError());
  CHECK(result.code() == ns::status_code::cuda_error);
  CHECK(result.runtime_code() == cudaErrorStreamCaptureImplicit);
}

TEST_CASE("a call neither reports nor swallows the caller's own error") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1, 8, 9000}, 1);
  test.options.schedule = ns::schedule::block; // With more shared memory than a kernel gets unasked.
  norm_trial trial(test);
  // A new thread knows nothing of any kernel, so its first call also sets their attributes.
  const auto errors_after_calls = [&] {
    std::vector<cudaError_t> errors;
    for (int call = 0; call < 2 && cudaSetDevice(1 << 20) == cudaErrorInvalidDevice && trial.launch().ok(); ++call) {
      errors.push_back(cudaGetLastError());
    }
    return errors;
  };
  CHECK(std::async(std::launch::async, errors_after_calls).get() == std::vector(2, cudaErrorInvalidDevice));
  CHECK_CLEAN(trial.verify());
}
