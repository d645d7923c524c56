// Random shapes, strides, patterns and activations.
#include "../support/random_runs.hpp"
#include "../support/shift_trial.hpp"

using namespace support;

TEST_CASE("random shifts match a plain loop", "[random]") {
  NEEDS_DEVICE();
  const int64_t large = harness::device_is_emulated() ? 100000 : 400000;
  check_random_cases(random_case_count(300, 2000), [&](std::uint64_t seed, cudaStream_t stream) {
    return check(random_shift_case(seed, seed % 16 == 0 ? large : 4000 + large / 50), stream);
  });
}
