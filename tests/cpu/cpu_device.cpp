// The harness's device, in host memory.
#include "emulator.hpp"
#include <harness/device.hpp>

#include <sys/mman.h>

#include <cstring>
#include <new>

namespace harness {

bool device_present() { return true; }
bool device_is_emulated() { return true; }
bool device_has_clusters() { return emulator::current().limits.kernel.max_cluster_blocks > 1; }
int device_sms() { return emulator::current().limits.device.sms; }
std::size_t device_free_bytes() { return std::size_t{1} << 40; }

device_memory allocate(std::size_t bytes) {
  constexpr std::align_val_t alignment{256};
  if (bytes < std::size_t{1} << 28) {
    return {static_cast<char*>(::operator new(bytes, alignment)),
            [](char* memory) { ::operator delete(memory, alignment); }};
  }
  // A few elements with huge strides: only the pages that hold them ever exist.
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<char*>(memory), [bytes](char* mapped) { munmap(mapped, bytes); }};
}

void copy_to_device(void* device, const void* host, std::size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}
void copy_to_host(void* host, const void* device, std::size_t bytes) { copy_to_device(host, device, bytes); }
void fill_bytes(void* device, int byte, std::size_t bytes) { std::memset(device, byte, bytes); }
void synchronize(cudaStream_t /*stream*/) {}

/// A launch that cannot end fails here.
bool ends_on_few_sms(int sms, const std::function<void()>& work) {
  emulator::current().usable_sms = sms;
  work();
  emulator::current().usable_sms = 0;
  return true;
}

} // namespace harness
