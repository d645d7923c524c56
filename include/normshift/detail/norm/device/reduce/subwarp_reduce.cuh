// Segmented reductions within a block. Each output goes to a subwarp: 2^n neighbouring lanes of one warp.
//
// CUB's WarpReduce and BlockReduce fix the number of threads at compile time. Here it comes from the plan, which has
// six widths of subwarp and sixteen sizes of block to choose from.
#pragma once

#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Every `stride`-th item from `first` on: one lane's share.
struct strided_range {
  int first;
  int stride;
};

/// `load(item)` for a batch of a lane's items, and nothing for those from `end` on. The first must be before that.
/// It is loaded again in place of the missing ones: the compiler would make conditional loads wait for each other.
template <int Batch, class Load>
NORMSHIFT_DEVICE auto load_batch(strided_range range, int end, Load load) {
  using partial = decltype(load(end));
  registers<partial, Batch> items;
  int item = range.first;
  unrolled<Batch>([&](int i) {
    const bool exists = i == 0 || item < end;
    const partial loaded = load(exists ? item : range.first);
    items[i] = exists ? loaded : partial{};
    item += range.stride;
  });
  return items;
}

/// Merges a lane's items into `total`, a batch at a time and in a fixed order.
template <int Batch, class Partial, class Load>
NORMSHIFT_DEVICE Partial merge_range(Partial total, strided_range range, int end, Load load) {
  NORMSHIFT_NO_UNROLL
  for (; range.first < end; range.first += Batch * range.stride) {
    total = merge(total, merge_all(load_batch<Batch>(range, end, load)));
  }
  return total;
}

template <class Real>
NORMSHIFT_DEVICE gradient_sums<Real> shuffle_down(const gradient_sums<Real>& own, int distance) {
  return {shuffle_down(own.plain, distance), shuffle_down(own.centred, distance)};
}

template <class Real>
NORMSHIFT_DEVICE real_pair<Real> shuffle_down(const real_pair<Real>& own, int distance) {
  return {shuffle_down(own.first, distance), shuffle_down(own.second, distance)};
}

template <class Real, std::size_t Size>
NORMSHIFT_DEVICE registers<Real, Size> shuffle_down(const registers<Real, Size>& own, int distance) {
  return own.map([&](Real value) { return shuffle_down(value, distance); });
}

/// The first lane of each subwarp gets its total. The whole warp must call.
template <class Partial>
NORMSHIFT_DEVICE Partial subwarp_reduce(Partial total, int subwarp_log2) {
  NORMSHIFT_UNROLL
  for (int level = 0; 1 << level < warp_size; ++level) {
    if (level == subwarp_log2) break;
    total = merge(total, shuffle_down(total, 1 << level));
  }
  return total;
}

/// The counts run a level ahead, so that the division in `merge` does not wait for a shuffle.
template <class Real>
NORMSHIFT_DEVICE moments<Real> subwarp_reduce(moments<Real> total, int subwarp_log2) {
  Real count = shuffle_down(total.count, 1);
  NORMSHIFT_UNROLL
  for (int level = 0; level < warp_size_log2; ++level) {
    if (level == subwarp_log2) break;
    const moments<Real> other = {count, shuffle_down(total.mean, 1 << level), shuffle_down(total.m2, 1 << level)};
    if (level + 1 < warp_size_log2) count = shuffle_down(total.count + count, 2 << level);
    total = merge(total, other);
  }
  return total;
}

/// One of a block's threads. They may be numbered in any order that keeps each warp as it is.
struct block_thread {
  int number;
  int threads;
};

/// Gives each output a subwarp of the block. Its lanes call `gather(output, range)`, and the first then calls
/// `store(output, total)`.
template <class Gather, class Store>
NORMSHIFT_DEVICE void reduce_by_subwarps(block_thread own, int subwarp_log2, int outputs, Gather gather, Store store) {
  const strided_range range = {own.number & ((1 << subwarp_log2) - 1), 1 << subwarp_log2};
  NORMSHIFT_NO_UNROLL
  for (int leader = same_in_warp(own.number & -warp_size); leader >> subwarp_log2 < outputs; leader += own.threads) {
    const int output = (leader + (own.number & (warp_size - 1))) >> subwarp_log2;
    decltype(gather(output, range)) total = {};
    if (output < outputs) total = gather(output, range);
    total = subwarp_reduce(total, subwarp_log2);
    if (range.first == 0 && output < outputs) store(output, total);
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
