#include "calls.hpp"
#include "cuda_check.hpp"
#include "device.hpp"

namespace harness {

namespace {

// A thread that ends with a free still queued on its per-thread stream can hang in driver 580's clean-up of that
// stream, and then holds a lock that other threads need.
void free_to_pool(char* memory) {
  cudaFreeAsync(memory, copy_stream());
  cudaStreamSynchronize(copy_stream());
}

} // namespace

bool device_present() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

bool device_is_emulated() { return false; }

bool device_has_clusters() {
  int supported = 0;
  check_cuda(cudaDeviceGetAttribute(&supported, cudaDevAttrClusterLaunch, 0));
  return supported != 0 && compiled_architecture() >= 900;
}

int device_sms() {
  int sms = 0;
  check_cuda(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  return sms;
}

std::size_t device_free_bytes() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes;
}

// Small buffers come from the pool, because cudaFree waits for every stream and would make threads take turns.
device_memory allocate(std::size_t bytes) {
  void* memory = nullptr;
  if (bytes >= std::size_t{1} << 24) {
    check_cuda(cudaMalloc(&memory, bytes));
    return {static_cast<char*>(memory), cudaFree};
  }
  [[maybe_unused]] static const cudaError_t pool_keeps_memory = [] {
    cudaMemPool_t pool = nullptr;
    std::uint64_t kept_bytes = std::uint64_t{1} << 30;
    check_cuda(cudaDeviceGetDefaultMemPool(&pool, 0));
    return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
  }();
  check_cuda(cudaMallocAsync(&memory, bytes, copy_stream()));
  synchronize(copy_stream());
  return {static_cast<char*>(memory), free_to_pool};
}

void copy_to_device(void* device, const void* host, std::size_t bytes) {
  check_cuda(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, copy_stream()));
  synchronize(copy_stream());
}

void copy_to_host(void* host, const void* device, std::size_t bytes) {
  check_cuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, copy_stream()));
  synchronize(copy_stream());
}

void fill_bytes(void* device, int byte, std::size_t bytes) {
  check_cuda(cudaMemsetAsync(device, byte, bytes, copy_stream()));
  synchronize(copy_stream());
}

void synchronize(cudaStream_t stream) { check_cuda(cudaStreamSynchronize(stream)); }

} // namespace harness
