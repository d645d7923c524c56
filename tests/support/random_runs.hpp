// Runs many seeded checks: on a GPU from eight host threads, each on its own stream.
#pragma once

#include "suite.hpp"

#include <cstdint>
#include <future>
#include <vector>

namespace support {

/// `check(seed, stream)` returns what it found wrong.
template <class Check>
void check_random_cases(int count, Check check) {
  const int threads = harness::device_is_emulated() ? 1 : 8;
  std::vector<std::string> faults(static_cast<std::size_t>(count));
  const auto share = [&](int first) {
    for (int i = first; i < count; i += threads) {
      faults[static_cast<std::size_t>(i)] = check(static_cast<std::uint64_t>(i), cudaStreamPerThread);
    }
  };
  std::vector<std::future<void>> others;
  for (int first = 1; first < threads; ++first) others.push_back(std::async(std::launch::async, share, first));
  share(0);
  for (std::future<void>& other : others) other.get();
  for (const std::string& fault : faults) CHECK_CLEAN(fault);
}

} // namespace support
