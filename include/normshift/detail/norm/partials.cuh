// Partial results, how two of them merge, and how a crew of threads merges many.
#pragma once

#include "../elements.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real>
struct alignas(2 * sizeof(Real)) real_pair {
  Real first;
  Real second;
};

/// Chan's rule. It is exact for equal means, and when either side is empty: the 0 comes before the gap
/// can be squared, and overflow.
template <class Real>
NORMSHIFT_DEVICE moments<Real> merge(const moments<Real>& a, const moments<Real>& b) {
  const Real count = a.count + b.count;
  const Real gap = b.mean - a.mean;
  const Real shift = a.count == 0 ? gap : gap * (b.count * reciprocal(count));
  return {count, a.mean + shift, a.m2 + b.m2 + (shift * a.count) * gap};
}

template <class Real>
NORMSHIFT_DEVICE gradient_sums<Real> merge(const gradient_sums<Real>& a, const gradient_sums<Real>& b) {
  return {a.plain + b.plain, a.centred + b.centred};
}

template <class Real>
NORMSHIFT_DEVICE real_pair<Real> merge(const real_pair<Real>& a, const real_pair<Real>& b) {
  return {a.first + b.first, a.second + b.second};
}

/// As a tree, whose branches run side by side. A sum of equal numbers is exact that way too.
template <int First, int Count, class Partial, int Size, class Merge>
NORMSHIFT_DEVICE Partial merge_tree(const registers<Partial, Size>& items, Merge merge_two) {
  if constexpr (Count == 1) {
    return items[First];
  } else {
    return merge_two(merge_tree<First, Count / 2>(items, merge_two),
                     merge_tree<First + Count / 2, Count - Count / 2>(items, merge_two));
  }
}

template <class Partial, int Size>
NORMSHIFT_DEVICE Partial merge_all(const registers<Partial, Size>& items) {
  return merge_tree<0, Size>(items, [](const Partial& a, const Partial& b) { return merge(a, b); });
}

template <class Real, int Size>
NORMSHIFT_DEVICE Real sum_of(const registers<Real, Size>& x) {
  return merge_tree<0, Size>(x, [](Real a, Real b) { return a + b; });
}

template <class Real, int Size>
NORMSHIFT_DEVICE moments<Real> moments_of(const registers<Real, Size>& x) {
  moments<Real> all = {Size, sum_of(x) * (Real{1} / Size), 0};
  if constexpr (Size > 1) unrolled<Size>([&](int i) { all.m2 += (x[i] - all.mean) * (x[i] - all.mean); });
  return all;
}

/// The columns of one thread. They all have the same count, which spares the divisions.
template <class Real, int Size>
NORMSHIFT_DEVICE moments<Real> merge_unit(const registers<moments<Real>, Size>& parts) {
  registers<Real, Size> means;
  Real m2 = 0;
  unrolled<Size>([&](int i) { means[i] = parts[i].mean, m2 += parts[i].m2; });
  const moments<Real> of_means = moments_of(means);
  return {parts[0].count * Size, of_means.mean, m2 + parts[0].count * of_means.m2};
}

template <class Real, int Size>
NORMSHIFT_DEVICE gradient_sums<Real> merge_unit(const registers<gradient_sums<Real>, Size>& parts) {
  return merge_all(parts);
}

/// A crew's member takes every `stride`-th item from `first` on.
struct item_share {
  int first;
  int stride;
};

/// `load(item)` for a batch of a member's items, and nothing for those from `end` on. The first must be before that.
/// It is loaded again in place of the missing ones: the compiler would make conditional loads wait for each other.
template <int Batch, class Load>
NORMSHIFT_DEVICE auto load_batch(item_share share, int end, Load load) {
  using partial = decltype(load(end));
  registers<partial, Batch> items;
  int item = share.first;
  unrolled<Batch>([&](int i) {
    const bool exists = i == 0 || item < end;
    const partial loaded = load(exists ? item : share.first);
    items[i] = exists ? loaded : partial{};
    item += share.stride;
  });
  return items;
}

/// Merges a member's items into `total`, a batch at a time and in a fixed order.
template <int Batch, class Partial, class Load>
NORMSHIFT_DEVICE Partial merge_share(Partial total, item_share share, int end, Load load) {
  NORMSHIFT_NO_UNROLL
  for (; share.first < end; share.first += Batch * share.stride) {
    total = merge(total, merge_all(load_batch<Batch>(share, end, load)));
  }
  return total;
}

/// The first member of each crew gets the crew's total. The whole warp must call.
template <class Partial>
NORMSHIFT_DEVICE Partial merge_crew(Partial total, int crew_log2) {
  NORMSHIFT_UNROLL
  for (int level = 0; 1 << level < warp_size; ++level) {
    if (level == crew_log2) break;
    total = merge(total, shuffle_down(total, 1 << level));
  }
  return total;
}

/// The counts run a level ahead, so that the division in `merge` does not wait for a shuffle.
template <class Real>
NORMSHIFT_DEVICE moments<Real> merge_crew(moments<Real> total, int crew_log2) {
  Real count = shuffle_down(total.count, 1);
  NORMSHIFT_UNROLL
  for (int level = 0; level < warp_size_log2; ++level) {
    if (level == crew_log2) break;
    const moments<Real> other = {count, shuffle_down(total.mean, 1 << level), shuffle_down(total.m2, 1 << level)};
    if (level + 1 < warp_size_log2) count = shuffle_down(total.count + count, 2 << level);
    total = merge(total, other);
  }
  return total;
}

/// One of a block's threads. They may be numbered in any order that keeps each warp as it is.
struct block_worker {
  int number;
  int threads;
};

/// Gives each output a crew from the block. Its members call `gather(output, share)`, and the first then calls
/// `store(output, total)`.
template <class Gather, class Store>
NORMSHIFT_DEVICE void fold(block_worker worker, int crew_log2, int outputs, Gather gather, Store store) {
  const item_share share = {worker.number & ((1 << crew_log2) - 1), 1 << crew_log2};
  NORMSHIFT_NO_UNROLL
  for (int leader = same_in_warp(worker.number & -warp_size); leader >> crew_log2 < outputs; leader += worker.threads) {
    const int output = (leader + (worker.number & (warp_size - 1))) >> crew_log2;
    decltype(gather(output, share)) total = {};
    if (output < outputs) total = gather(output, share);
    total = merge_crew(total, crew_log2);
    if (share.first == 0 && output < outputs) store(output, total);
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
