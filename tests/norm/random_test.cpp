// Random shapes, strides, alignments, optional arguments, schedules and plans.
#include "../support/norm_trial.hpp"
#include "../support/random_runs.hpp"

using namespace support;

TEST_CASE("random norms match the reference", "[random]") {
  NEEDS_DEVICE();
  const int64_t large = harness::device_is_emulated() ? 40000 : 300000;
  schedule_tally tally;
  check_random_cases(random_case_count(300, 10000), [&](std::uint64_t seed, cudaStream_t stream) {
    return check_any_schedule(random_norm_case(seed, seed % 32 == 0 ? large : 4000 + large / 50), tally, stream);
  });
  CHECK_CLEAN(tally.shortfalls({ns::schedule::two_kernels, ns::schedule::grid, ns::schedule::block}, 0.8));
  if (harness::device_has_clusters()) CHECK_CLEAN(tally.shortfalls({ns::schedule::cluster}, 0.8));
}

TEST_CASE("random norms in mixed layouts match the reference", "[random]") {
  NEEDS_DEVICE();
  const int64_t large = harness::device_is_emulated() ? 40000 : 600000;
  schedule_tally tally;
  check_random_cases(random_case_count(100, 600), [&](std::uint64_t seed, cudaStream_t stream) {
    return check_any_schedule(random_mixed_case(seed, seed % 8 == 0 ? large : large / 10), tally, stream);
  });
  CHECK_CLEAN(tally.shortfalls({ns::schedule::two_kernels, ns::schedule::grid, ns::schedule::block}, 0.7));
}

// On a GPU most of these compile kernels of their own.
TEST_CASE("random chains of stages match the reference", "[random][chains]") {
  NEEDS_DEVICE();
  schedule_tally tally;
  check_random_cases(random_case_count(200, 200), [&](std::uint64_t seed, cudaStream_t stream) {
    return check_any_schedule(random_chained_case(seed, seed % 32 == 0 ? 20000 : 2400), tally, stream);
  });
  CHECK_CLEAN(tally.shortfalls({ns::schedule::two_kernels, ns::schedule::grid, ns::schedule::block}, 0.7));
}

TEST_CASE("random norms with fusions match the reference", "[random]") {
  NEEDS_DEVICE();
  const int64_t large = harness::device_is_emulated() ? 20000 : 200000;
  schedule_tally tally;
  check_random_cases(random_case_count(200, 6000), [&](std::uint64_t seed, cudaStream_t stream) {
    return check_any_schedule(random_fused_case(seed, seed % 32 == 0 ? large : 2000 + large / 50), tally, stream);
  });
  CHECK_CLEAN(tally.shortfalls({ns::schedule::two_kernels, ns::schedule::grid, ns::schedule::block}, 0.7));
}
