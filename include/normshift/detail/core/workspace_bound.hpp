// The memory a caller has to provide. The planner drops any plan that would need more, which makes these true bounds.
#pragma once

#include "extent.hpp"

#include <cstddef>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

constexpr int statistic_bytes(int element_bytes) { return element_bytes == 8 ? 8 : 4; }

inline constexpr int64_t small_tensor_allowance = int64_t{64} * 1024;
inline constexpr int64_t bytes_per_split = 64;

/// Room for blocks to exchange partial sums. A plan that exchanged more than this would not be fast anyway.
constexpr int64_t exchange_allowance(int64_t elements, int element_bytes) {
  return small_tensor_allowance + elements * element_bytes / 32;
}

constexpr std::size_t batch_norm_workspace_bound(const tensor_desc& x, int element_bytes) {
  const int64_t elements = element_count(x);
  return elements <= 0 ? 0 : static_cast<std::size_t>(exchange_allowance(elements, element_bytes));
}

constexpr std::size_t group_norm_workspace_bound(const tensor_desc& x, int64_t groups, int element_bytes,
                                                 bool backward) {
  const int64_t elements = element_count(x);
  if (elements <= 0 || groups <= 0) return 0;
  const int64_t planes = x.sizes[0] * x.sizes[1];
  int64_t bytes = exchange_allowance(elements, element_bytes);

  // A group with more channels than a block has threads is split however small its planes are.
  constexpr int64_t channels_per_block = 256;
  if (x.sizes[1] / groups > channels_per_block) bytes += ceil_div(planes, channels_per_block) * bytes_per_split;

  // Each plane's share of dgamma and dbeta waits here for the sum over the batch.
  if (backward) bytes += planes * 2 * statistic_bytes(element_bytes);
  return static_cast<std::size_t>(bytes);
}

/// A byte for each pack that x spans, in whole words because the mask is read and merged a word at a time.
constexpr std::size_t mask_bytes(const tensor_desc& x, int element_bytes) {
  const int64_t span = element_span(x);
  return span <= 0 ? 0 : static_cast<std::size_t>(round_up(ceil_div(span * element_bytes, pack_bytes), 4));
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
