// A stack that execution can leave and come back to.
#pragma once

#include <cstddef>

namespace emulator {

class fiber {
public:
  /// `entry` runs at the first `resume`. It must end with `suspend(true)`, and never return.
  explicit fiber(void (*entry)());
  ~fiber();
  fiber(const fiber&) = delete;
  fiber& operator=(const fiber&) = delete;

  /// From outside: runs the fiber until it suspends.
  void resume();
  /// From inside.
  void suspend(bool for_good = false);

private:
  static void start();

  void (*entry_)();
  char* stack_;
  void* context_;
  void* caller_context_ = nullptr;
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
};

} // namespace emulator
