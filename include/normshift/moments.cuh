// For a kernel of your own that writes x, such as a convolution's epilogue. It can gather the moments as it goes, and
// `merge_moments` and `*_apply` then finish the norm with one read of x.
#pragma once

#include "detail/norm/device/reduce/partials.cuh"

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

NORMSHIFT_BEGIN_NAMESPACE

/// The moments of one thread's values. Pass them as they are stored, so that they have been rounded.
template <class T, std::size_t Size>
NORMSHIFT_DEVICE moments<statistic_t<T>> moments_of(const T (&values)[Size]) {
  static_assert(detail::is_element<T>, "the element type must be float, double, __half or __nv_bfloat16");
  // Distances from the first are all 0 for equal values, whose mean is then exact whatever their number.
  const statistic_t<T> first = detail::widen(values[0]);
  detail::registers<statistic_t<T>, Size> distances;
  detail::unrolled<Size>([&](int i) { distances[i] = detail::widen(values[i]) - first; });
  const moments<statistic_t<T>> around_first = detail::moments_of(distances);
  return {around_first.count, first + around_first.mean, around_first.m2};
}

/// The moments of two sets together. Those of an empty set are `{}`.
template <class Statistic>
NORMSHIFT_DEVICE moments<Statistic> merge_moments(const moments<Statistic>& a, const moments<Statistic>& b) {
  return detail::merge(a, b);
}

/// The same as an operator, for CUB's other collectives.
struct moments_merger {
  template <class Statistic>
  NORMSHIFT_DEVICE moments<Statistic> operator()(const moments<Statistic>& a, const moments<Statistic>& b) const {
    return merge_moments(a, b);
  }
};

/// The first of each `Lanes` neighbouring lanes gets the moments of them all. Each of them must call.
template <int Lanes = 32, class Statistic>
NORMSHIFT_DEVICE moments<Statistic> warp_merge_moments(const moments<Statistic>& own) {
  static_assert(Lanes > 0 && detail::warp_size % Lanes == 0, "the lanes must be a power of two, up to 32");
  using reduction = cub::WarpReduce<moments<Statistic>, Lanes>;
  typename reduction::TempStorage unused; // With a power of two, CUB only shuffles.
  return reduction(unused).Reduce(own, moments_merger{});
}

/// Thread 0 gets the moments of the block, which has `Threads` threads along x. They must all call.
template <int Threads, class Statistic>
NORMSHIFT_DEVICE moments<Statistic> block_merge_moments(const moments<Statistic>& own) {
  using reduction = cub::BlockReduce<moments<Statistic>, Threads>;
  __shared__ typename reduction::TempStorage storage;
  const moments<Statistic> total = reduction(storage).Reduce(own, moments_merger{});
  detail::sync_block(); // The next call uses the same storage.
  return total;
}

NORMSHIFT_END_NAMESPACE
