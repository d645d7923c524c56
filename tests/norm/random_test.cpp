// Random shapes, strides, alignments, optional arguments, schedules and plans.
#include "../support/norm_trial.hpp"
#include "../support/random_runs.hpp"

using namespace support;

TEST_CASE("random norms match the reference", "[random]") {
  NEEDS_DEVICE();
  const int64_t large = harness::device_is_emulated() ? 40000 : 300000;
  check_random_cases(random_case_count(300, 10000), [&](std::uint64_t seed, cudaStream_t stream) {
    return check_any_schedule(random_norm_case(seed, seed % 32 == 0 ? large : 4000 + large / 50), stream);
  });
}
