// From the partials of a block's threads to one for each of its domains, through shared memory.
//
// A thread's columns may lie in several domains. It stores a partial for each *segment*: those of its columns that are
// in one domain. Partials are ordered by segment and then from the top down, so those of a domain lie together:
//
//   columns    0 1 2 3 | 4 5 6 7 | 8 9 ...     a thread has four
//   domain     0 0 0 0 | 0 0 1 1 | 1 1
//   segment    0 0 0 0 | 1 1 2 2 | 3 3         the thread's number plus the domain's
#pragma once

#include "../tile_memory.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker>
NORMSHIFT_DEVICE int segment_start(const block_tile<Walker>& tile, const reduction_layout& layout, int across,
                                   int run) {
  return (across + (tile.has(feature::own_domains | feature::straddling) ? run : 0)) * layout.partial_pitch;
}

// A count is kept apart, because one serves all the columns of a thread.
template <class Walker, class Real>
NORMSHIFT_DEVICE void store_partial(const tile_memory<Walker, moments<Real>>& memory, int index, int count_index,
                                    const moments<Real>& partial) {
  memory.thread_partials()[index] = {partial.mean, partial.m2};
  if (count_index >= 0) memory.counts()[count_index] = partial.count;
}

template <class Walker, class Real>
NORMSHIFT_DEVICE moments<Real> load_partial(const tile_memory<Walker, moments<Real>>& memory, int index,
                                            int count_index) {
  const real_pair<Real> stored = memory.thread_partials()[index];
  return {memory.counts()[count_index], stored.first, stored.second};
}

template <class Walker, class Real>
NORMSHIFT_DEVICE void store_partial(const tile_memory<Walker, gradient_sums<Real>>& memory, int index,
                                    int /*count_index*/, const gradient_sums<Real>& partial) {
  memory.thread_partials()[index] = {partial.plain, partial.centred};
}

template <class Walker, class Real>
NORMSHIFT_DEVICE gradient_sums<Real> load_partial(const tile_memory<Walker, gradient_sums<Real>>& memory, int index,
                                                  int /*count_index*/) {
  const real_pair<Real> stored = memory.thread_partials()[index];
  return {stored.first, stored.second};
}

/// `own` has a partial for each of the thread's columns.
template <class Walker, class Partial>
NORMSHIFT_DEVICE void store_thread_partials(const block_tile<Walker>& tile, const reduction_layout& layout,
                                            const registers<Partial, Walker::columns>& own) {
  constexpr int columns = Walker::columns;
  if (!tile.thread_has_columns()) return;
  const tile_memory<Walker, Partial> memory{tile.shared};
  const int pitch = layout.partial_pitch;
  const int by_thread = tile.role.across * pitch + tile.role.down;
  if (!tile.has(feature::own_domains | feature::straddling))
    return store_partial(memory, by_thread, by_thread, merge_columns(own));

  const division<int> start = divide(tile.role.across * columns, tile.run_columns);
  int index = by_thread + start.quotient * pitch;
  if (tile.has(feature::own_domains))
    return unrolled<columns>([&](int i) { store_partial(memory, index + i * pitch, i == 0 ? by_thread : -1, own[i]); });

  const auto width = static_cast<int>(tile.run_columns.value);
  int run_end = width - start.remainder;
  Partial segment = own[0];
  unrolled<columns - 1>([&](int i) {
    const bool ends = i + 1 == run_end;
    if (ends) store_partial(memory, index, index, segment);
    index += ends ? pitch : 0;
    run_end += ends ? width : 0;
    const Partial longer = merge(segment, own[i + 1]);
    segment = ends ? own[i + 1] : longer;
  });
  store_partial(memory, index, index, segment);
}

/// Calls `store(domain, partial)` for each of the tile's domains. The threads' partials must be behind a barrier.
template <class Partial, class Walker, class Store>
NORMSHIFT_DEVICE void reduce_thread_partials(const block_tile<Walker>& tile, const reduction_layout& layout,
                                             Store store) {
  const tile_memory<Walker, Partial> memory{tile.shared};
  const auto width = static_cast<int>(tile.run_columns.value);
  const auto owner_of = [](int column) { return static_cast<int>(static_cast<uint32_t>(column) / Walker::columns); };
  const auto gather = [&](int run, strided_range items) {
    // A domain has a run of columns in each of a row's pixels, and the lanes share those out first.
    const int shared_log2 = tile.pixel_lanes_log2();
    run += (items.first & ((1 << shared_log2) - 1)) * tile.domains;
    items = {items.first >> shared_log2, items.stride >> shared_log2};
    Partial total = {};
    NORMSHIFT_NO_UNROLL
    do {
      const int owner = owner_of(run * width);
      const int owners = owner_of(smaller(run * width + width, tile.columns) - 1) - owner + 1;
      const int first = segment_start(tile, layout, owner, run);
      const int first_count = tile.has(feature::own_domains) ? segment_start(tile, layout, owner, 0) : first;
      total = merge_range<partial_batch>(total, items, owners * tile.tiling.threads_down, [&](int item) {
        return load_partial(memory, first + item, first_count + item);
      });
      run += tile.domains << shared_log2;
    } while (Walker::kind == walker_kind::columns && run * width < tile.columns);
    return total;
  };
  reduce_by_subwarps(tile.from_end(), layout.domain_subwarp_log2, tile.domains, gather, store);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
