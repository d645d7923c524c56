// What the test bodies that run on both the GPU and the CPU have in common.
#pragma once

#include <harness/device.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdlib>
#include <string>

/// Shows a test as skipped where there is no GPU.
#define NEEDS_DEVICE()                                                                                                 \
  if (!harness::device_present()) SKIP("no GPU")

/// Passes if a check from this folder found nothing, and otherwise shows what it found.
#define CHECK_CLEAN(faults) CHECK_THAT(faults, Catch::Matchers::Equals(""))

namespace support {

/// How many random problems to try: NORMSHIFT_RANDOM_CASES if that is set, otherwise one of these.
inline int random_case_count(int on_cpu, int on_gpu) {
  if (const char* count = std::getenv("NORMSHIFT_RANDOM_CASES")) return std::stoi(count);
  return harness::device_is_emulated() ? on_cpu : on_gpu;
}

} // namespace support
