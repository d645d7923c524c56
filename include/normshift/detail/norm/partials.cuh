// Partial results, how two of them merge, and how a block merges many.
#pragma once

#include "../elements.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real>
struct alignas(2 * sizeof(Real)) real_pair {
  Real first;
  Real second;
};

/// Chan's rule. It is exact for equal means, and when either side is empty.
template <class Real>
NORMSHIFT_DEVICE moments<Real> merge(const moments<Real>& a, const moments<Real>& b) {
  const Real count = a.count + b.count;
  const Real gap = b.mean - a.mean;
  const Real shift = a.count == 0 ? gap : gap * (b.count * reciprocal(count));
  return {count, a.mean + shift, a.m2 + b.m2 + shift * (gap * a.count)};
}

template <class Real>
NORMSHIFT_DEVICE gradient_sums<Real> merge(const gradient_sums<Real>& a, const gradient_sums<Real>& b) {
  return {a.plain + b.plain, a.centred + b.centred};
}

/// The warp's first thread gets the total of its first `Members`. The whole warp must call.
template <int Members, class Partial>
NORMSHIFT_DEVICE Partial fold_warp(Partial total) {
  NORMSHIFT_UNROLL
  for (int distance = 1; distance < Members; distance *= 2) total = merge(total, shuffle_down(total, distance));
  return total;
}

/// The threads that share a fold, in crews of 2^crew_log2 neighbours. Whole warps take part.
template <class Index>
struct workforce {
  Index worker;
  Index workers;
  int crew_log2;
};

NORMSHIFT_DEVICE workforce<int> block_crews(int crew_log2) { return {thread_index(), block_threads(), crew_log2}; }

/// Gives each output a crew, whose members each merge `share(output, first_item, stride)`, and then merge those.
template <class Index, class Share, class Store>
NORMSHIFT_DEVICE void fold_shares(workforce<Index> force, Index outputs, Share share, Store store) {
  const int crew = 1 << force.crew_log2;
  const Index member = force.worker & (crew - 1);
  const Index place_in_warp = (force.worker & (warp_size - 1)) >> force.crew_log2;
  NORMSHIFT_NO_UNROLL
  for (Index output = force.worker >> force.crew_log2; output - place_in_warp < outputs;
       output += force.workers >> force.crew_log2) {
    decltype(share(output, member, crew)) total = {};
    if (output < outputs) total = share(output, member, crew);
    NORMSHIFT_NO_UNROLL
    for (int distance = 1; distance < crew; distance *= 2) total = merge(total, shuffle_down(total, distance));
    if (member == 0 && output < outputs) store(output, total);
  }
}

/// Merges `load(output, item)` over the items in a fixed order, and gives each total to `store(output, total)`.
/// For items in shared memory. There must be at least as many as a crew has members.
template <class Load, class Store>
NORMSHIFT_DEVICE void fold(workforce<int> force, int outputs, int items, Load load, Store store) {
  const auto share = [&](int output, int item, int stride) {
    auto total = load(output, item);
    NORMSHIFT_NO_UNROLL
    for (item += stride; item + 2 * stride < items; item += 3 * stride) {
      total =
          merge(merge(total, load(output, item)), merge(load(output, item + stride), load(output, item + 2 * stride)));
    }
    NORMSHIFT_NO_UNROLL
    for (; item < items; item += stride) total = merge(total, load(output, item));
    return total;
  };
  fold_shares(force, outputs, share, store);
}

/// The same for items that are far away: loads go out in batches, and again until each result is `ready`.
template <class Load, class Store, class Ready>
NORMSHIFT_DEVICE void fold_remote(workforce<int> force, int outputs, int items, Load load, Store store, Ready ready) {
  using partial = decltype(load(outputs, items));
  // Forward has the larger partials and the fewer registers.
  constexpr int batch = sizeof(partial) % 3 == 0 ? 3 : 4;
  const auto share = [&](int output, int first, int stride) {
    partial total = {};
    NORMSHIFT_NO_UNROLL
    for (; first < items; first += batch * stride) {
      registers<partial, batch> loaded = {};
      while (true) {
        bool complete = true;
        unrolled<batch>([&](int i) {
          if (first + i * stride < items) loaded[i] = load(output, first + i * stride);
        });
        unrolled<batch>([&](int i) { complete &= ready(loaded[i]); });
        if (complete) break;
        keep_waiting();
      }
      unrolled<batch>([&](int i) { total = merge(total, loaded[i]); });
    }
    return total;
  };
  fold_shares(force, outputs, share, store);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
