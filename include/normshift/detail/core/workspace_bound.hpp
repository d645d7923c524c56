// The memory a caller has to provide. The planner drops any plan that would need more, which makes these true bounds.
#pragma once

#include "extent.hpp"

#include <algorithm>
#include <cstddef>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int64_t small_tensor_allowance = int64_t{64} * 1024;

/// Room for blocks to exchange partial sums. A plan that exchanged more than this would not be fast anyway.
constexpr int64_t exchange_allowance(int64_t elements, int element_bytes) {
  return small_tensor_allowance + elements * element_bytes / 32;
}

constexpr std::size_t batch_norm_workspace_bound(const tensor_desc& x, int element_bytes) {
  const int64_t elements = element_count(x);
  return elements <= 0 ? 0 : static_cast<std::size_t>(exchange_allowance(elements, element_bytes));
}

/// For tiles that take the whole batch at once.
NORMSHIFT_OUT_OF_LINE constexpr std::size_t group_norm_tile_bound(const tensor_desc& x, int64_t groups,
                                                                  int element_bytes, bool backward) {
  const int64_t elements = element_count(x);
  if (elements <= 0 || groups <= 0) return 0;
  const int64_t planes = x.sizes[0] * x.sizes[1];
  // Each plane's share of dgamma and dbeta waits here for the sum over the batch.
  const int64_t shares = backward ? planes * 2 * statistic_bytes(element_bytes) : 0;
  return static_cast<std::size_t>(exchange_allowance(elements, element_bytes) + shares);
}

/// The most that a sample adds to that in backward.
constexpr int64_t sample_workspace_bytes(tensor_desc x, int64_t groups, int element_bytes) {
  x.sizes[0] = 1;
  return static_cast<int64_t>(group_norm_tile_bound(x, groups, element_bytes, true)) - small_tensor_allowance + 1;
}

/// A part of a batch has a multiple of this many samples, so that it starts on a word of the ReLU mask.
inline constexpr int64_t part_multiple = 32;

/// What the samples of one part may take: a quarter of x, and enough more that a small tensor needs no parts.
constexpr int64_t room_for_samples(const tensor_desc& x, int64_t groups, int element_bytes) {
  const int64_t sample_bytes = sample_workspace_bytes(x, groups, element_bytes);
  return (std::max)(element_count(x) * element_bytes / 4 + (1 << 20),
                    (std::min)(x.sizes[0], +part_multiple) * sample_bytes);
}

/// The shares of a large batch are first folded into this many rows, which gives that sum enough threads.
inline constexpr int64_t folding_threads = 1 << 15;
constexpr int64_t folded_rows(int64_t channels) { return std::clamp<int64_t>(folding_threads / channels, 1, 512); }

/// Room for those rows to be carried from one part of a batch to the next.
constexpr int64_t carry_allowance(int64_t channels, int element_bytes) {
  return (std::max)(+folding_threads, channels) * 2 * statistic_bytes(element_bytes) + workspace_alignment;
}

/// It never falls as a size grows, so the workspace of a large tensor serves any smaller one.
constexpr std::size_t group_norm_workspace_bound(const tensor_desc& given, int sample_axes, int64_t groups,
                                                 int element_bytes, bool backward) {
  const tensor_desc x = fold_samples(given, sample_axes);
  const auto at_once = static_cast<int64_t>(group_norm_tile_bound(x, groups, element_bytes, backward));
  if (!backward || at_once == 0) return static_cast<std::size_t>(at_once);
  const int64_t carry = carry_allowance(x.sizes[1], element_bytes);
  const int64_t in_parts = small_tensor_allowance + carry + room_for_samples(x, groups, element_bytes);
  // Samples along several axes may have to be taken in parts however few they are.
  return static_cast<std::size_t>((std::min)(at_once, in_parts) + (sample_axes > 0 ? carry : 0));
}

/// A byte for each pack that x spans, in whole words because the mask is read and merged a word at a time.
constexpr std::size_t mask_bytes(const tensor_desc& x, int element_bytes) {
  const int64_t span = checked_span(x);
  return span <= 0 ? 0 : static_cast<std::size_t>(round_up(ceil_div(span * element_bytes, pack_bytes), 4));
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
