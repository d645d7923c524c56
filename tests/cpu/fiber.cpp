#include "fiber.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <new>
#include <vector>

// Saves the registers that a call must preserve, and swaps stacks. swapcontext would make a system call each time.
extern "C" void emulator_switch_stack(void** save, void* load);
#if defined(__x86_64__)
asm(R"(.text
emulator_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");
#else
#error "the CPU tests switch stacks in x86-64 assembly; configure with -DNORMSHIFT_CPU_TESTS=OFF"
#endif

namespace emulator {
namespace {

constexpr std::size_t stack_bytes = std::size_t{96} * 1024;
constexpr std::size_t used_bytes_bound = std::size_t{32} * 1024;
std::vector<char*> spare_stacks;
fiber* starting = nullptr;

char* take_stack() {
  constexpr std::size_t batch = 512;
  if (spare_stacks.empty()) {
    void* memory =
        mmap(nullptr, batch * stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    for (std::size_t i = 0; i < batch; ++i) spare_stacks.push_back(static_cast<char*>(memory) + i * stack_bytes);
  }
  char* const stack = spare_stacks.back();
  spare_stacks.pop_back();
  return stack;
}

} // namespace

fiber::fiber(void (*entry)())
    : entry_(entry), stack_(take_stack()), context_(stack_ + stack_bytes - 8 * sizeof(void*)) {
  // The frames that the stack's last user never left are still marked.
  __asan_unpoison_memory_region(stack_ + stack_bytes - used_bytes_bound, used_bytes_bound);
  // Six registers, where to return to, and the alignment that a call would leave.
  void (*const frame[8])() = {nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, start, nullptr};
  std::memcpy(context_, static_cast<const void*>(frame), sizeof frame);
}

fiber::~fiber() { spare_stacks.push_back(stack_); }

void fiber::start() {
  __sanitizer_finish_switch_fiber(nullptr, &starting->caller_stack_, &starting->caller_stack_bytes_);
  starting->entry_();
}

void fiber::resume() {
  void* own_frames = nullptr;
  starting = this;
  __sanitizer_start_switch_fiber(&own_frames, stack_, stack_bytes);
  emulator_switch_stack(&caller_context_, context_);
  __sanitizer_finish_switch_fiber(own_frames, nullptr, nullptr);
}

void fiber::suspend(bool for_good) {
  void* own_frames = nullptr;
  __sanitizer_start_switch_fiber(for_good ? nullptr : &own_frames, caller_stack_, caller_stack_bytes_);
  emulator_switch_stack(&context_, caller_context_);
  __sanitizer_finish_switch_fiber(own_frames, nullptr, nullptr);
}

} // namespace emulator

// Frames on the heap would cost megabytes for each of thousands of fibers. The other two spare time on each allocation.
extern "C" const char* __asan_default_options() {
  return "detect_stack_use_after_return=0:malloc_context_size=0:quarantine_size_mb=16";
}
