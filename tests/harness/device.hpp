// The device that kernels run on: a GPU, or the CPU's stand-in for one. Failures throw.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace harness {

bool device_present();
bool device_is_emulated();
bool device_has_clusters();
int device_sms();
std::size_t device_free_bytes();

/// Where copies and small allocations go. By default the thread's own stream, so that threads do not wait for each
/// other.
inline cudaStream_t& copy_stream() {
  static cudaStream_t stream = cudaStreamPerThread;
  return stream;
}

/// Aligned to 256 bytes, and no longer than asked, so that a sanitizer sees any access past the end. Work
/// that uses it must have finished before it is dropped.
using device_memory = std::shared_ptr<char>;
device_memory allocate(std::size_t bytes);

/// These have finished when they return.
void copy_to_device(void* device, const void* host, std::size_t bytes);
void copy_to_host(void* host, const void* device, std::size_t bytes);
void fill_bytes(void* device, int byte, std::size_t bytes);
void synchronize(cudaStream_t stream);

/// Runs `work` while another stream's kernel holds all but this many SMs. False if it could not end before that gave
/// up.
bool ends_on_few_sms(int sms, const std::function<void()>& work);

} // namespace harness
