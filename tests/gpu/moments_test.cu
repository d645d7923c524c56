// The device functions of <normshift/moments.cuh>, against sums in long double.
#include "../support/suite.hpp"
#include <harness/graph.hpp>

#include <normshift/moments.cuh>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <memory>
#include <random>

namespace {

constexpr int threads = 96, values_each = 7, lanes = 8;

template <class T>
struct trial {
  using moments = normshift::moments<normshift::statistic_t<T>>;

  T values[threads][values_each];
  int first_thread, end_thread; ///< The others have nothing.
  moments of_lanes[threads / lanes], of_warps[threads / 32], of_block, of_block_twice;
};

template <class T>
__global__ void gather(trial<T>* data) {
  const auto thread = static_cast<int>(threadIdx.x);
  typename trial<T>::moments own = {};
  if (thread >= data->first_thread && thread < data->end_thread) own = normshift::moments_of(data->values[thread]);
  const auto of_lanes = normshift::warp_merge_moments<lanes>(own);
  const auto of_warp = normshift::warp_merge_moments(own);
  const auto of_block = normshift::block_merge_moments<threads>(own);
  const auto twice = normshift::block_merge_moments<threads>(normshift::merge_moments(own, own));
  if (thread % lanes == 0) data->of_lanes[thread / lanes] = of_lanes;
  if (thread % 32 == 0) data->of_warps[thread / 32] = of_warp;
  if (thread == 0) data->of_block = of_block, data->of_block_twice = twice;
}

template <class T>
void check_moments(const trial<T>& data, const typename trial<T>::moments& got, int first, int end, int copies = 1) {
  std::vector<long double> values;
  for (int thread = std::max(first, data.first_thread); thread < std::min(end, data.end_thread); ++thread) {
    for (const T value : data.values[thread]) values.insert(values.end(), copies, static_cast<double>(value));
  }
  long double mean = 0, m2 = 0;
  for (const long double value : values) mean += value;
  mean /= std::max<std::size_t>(1, values.size());
  for (const long double value : values) m2 += (value - mean) * (value - mean);

  // Each mean on the way is rounded, and m2 feels that in proportion to the spread.
  const long double rounding = 8 * std::numeric_limits<normshift::statistic_t<T>>::epsilon();
  const long double spread = std::sqrt(m2 / std::max<std::size_t>(1, values.size()));
  INFO("threads " << first << " to " << end);
  CHECK(got.count == values.size());
  CHECK(std::abs(got.mean - mean) <= rounding * (std::abs(mean) + spread));
  CHECK(std::abs(got.m2 - m2) <= rounding * (m2 + values.size() * spread * std::abs(mean)));
}

} // namespace

TEMPLATE_TEST_CASE("a user's kernel gathers moments", "[moments]", __half, __nv_bfloat16, float, double) {
  NEEDS_DEVICE();
  trial<TestType>* data = nullptr;
  harness::check_cuda(cudaMallocHost(&data, sizeof *data));
  const std::unique_ptr<void, decltype(&cudaFreeHost)> owner(data, cudaFreeHost);
  const auto [offset, spread] = GENERATE(table<double, double>({{0, 1}, {1000, 4}, {0.1, 0}}));
  std::tie(data->first_thread, data->end_thread) = GENERATE(table<int, int>({{0, threads}, {35, 70}, {0, 0}}));
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the test has to repeat.
  for (auto& row : data->values) {
    for (TestType& value : row) value = static_cast<TestType>(offset + spread * std::normal_distribution<>()(random));
  }

  gather<<<1, threads>>>(data);
  harness::check_cuda(cudaGetLastError());
  harness::synchronize(nullptr);

  INFO("offset " << offset << ", spread " << spread);
  for (int i = 0; i < threads / lanes; ++i) check_moments(*data, data->of_lanes[i], i * lanes, (i + 1) * lanes);
  for (int i = 0; i < threads / 32; ++i) check_moments(*data, data->of_warps[i], i * 32, (i + 1) * 32);
  check_moments(*data, data->of_block, 0, threads);
  check_moments(*data, data->of_block_twice, 0, threads, 2);
}
