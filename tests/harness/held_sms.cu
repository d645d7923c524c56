#include "device.hpp"
#include "graph.hpp"

namespace harness {
namespace {

/// In host memory that the device can reach.
struct signals {
  int released;
  int gave_up;
  int started[1024];
};

__device__ volatile unsigned last_released = 0;

/// One block asks the host, and seldom: a read of its memory holds up the end of every other kernel.
__global__ void hold(volatile signals* shared, unsigned number) {
  constexpr long long patience = 40'000'000'000; // Clock cycles, so that a hang fails its test and no more.
  shared->started[blockIdx.x] = 1;
  for (const long long start = clock64(); last_released != number; __nanosleep(1'000'000)) {
    if (blockIdx.x > 0 || (shared->released == 0 && clock64() - start < patience)) continue;
    shared->gave_up = shared->released == 0 ? 1 : 0;
    last_released = number;
  }
}

} // namespace

bool ends_on_few_sms(int sms, const std::function<void()>& work) {
  signals* memory = nullptr;
  check_cuda(cudaMallocHost(&memory, sizeof(signals)));
  const owned_stream stream = make_stream();
  const std::shared_ptr<volatile signals> shared(new (memory) signals{}, [&](volatile signals* own) {
    own->released = 1;
    cudaStreamSynchronize(stream.get());
    cudaFreeHost(memory);
  });
  // A block that takes all the shared memory leaves no room on its SM for any other.
  int bytes = 0;
  check_cuda(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  check_cuda(cudaFuncSetAttribute(hold, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  const int held = device_sms() - sms;
  static unsigned calls = 0;
  hold<<<held, 1, bytes, stream.get()>>>(memory, ++calls);
  check_cuda(cudaGetLastError());
  for (int block = 0; block < held && shared->gave_up == 0;) block += shared->started[block];
  work();
  return shared->gave_up == 0;
}

} // namespace harness
