// From the partials of a block's threads to one for each of its domains.
//
// A segment is the columns that a unit and a run have in common. Each thread merges the columns of each of its
// segments and deposits the results, by segment and lane, so that the deposits of a run lie together for a crew.
#pragma once

#include "tile_memory.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker>
NORMSHIFT_DEVICE unit_kind kind_of_units(const tile<Walker>& share) {
  return Walker::columns == 1 ? unit_kind::within_run : share.parameters.folds.units;
}

/// Where a segment's deposits start. Wherever a unit or a run ends, the sum of their numbers moves on.
template <class Walker>
NORMSHIFT_DEVICE int segment_start(const tile<Walker>& share, int unit, int run) {
  return (unit + (kind_of_units(share) == unit_kind::within_run ? 0 : run)) * share.parameters.folds.deposit_pitch;
}

// A count is kept apart, because one serves all the columns of a unit.
template <class Walker, class Real>
NORMSHIFT_DEVICE void store_deposit(const tile_memory<Walker, moments<Real>>& memory, int index, int count_index,
                                    const moments<Real>& partial) {
  memory.deposits()[index] = {partial.mean, partial.m2};
  if (count_index >= 0) memory.counts()[count_index] = partial.count;
}

template <class Walker, class Real>
NORMSHIFT_DEVICE moments<Real> load_deposit(const tile_memory<Walker, moments<Real>>& memory, int index,
                                            int count_index) {
  const real_pair<Real> deposit = memory.deposits()[index];
  return {memory.counts()[count_index], deposit.first, deposit.second};
}

template <class Walker, class Real>
NORMSHIFT_DEVICE void store_deposit(const tile_memory<Walker, gradient_sums<Real>>& memory, int index,
                                    int /*count_index*/, const gradient_sums<Real>& partial) {
  memory.deposits()[index] = {partial.plain, partial.centred};
}

template <class Walker, class Real>
NORMSHIFT_DEVICE gradient_sums<Real> load_deposit(const tile_memory<Walker, gradient_sums<Real>>& memory, int index,
                                                  int /*count_index*/) {
  const real_pair<Real> deposit = memory.deposits()[index];
  return {deposit.first, deposit.second};
}

/// `own` has a partial for each of the thread's columns.
template <class Walker, class Partial>
NORMSHIFT_DEVICE void deposit_unit(const tile<Walker>& share, const registers<Partial, Walker::columns>& own) {
  constexpr int columns = Walker::columns;
  if (!share.thread_has_columns()) return;
  const tile_memory<Walker, Partial> memory{share.parameters.shared};
  const int pitch = share.parameters.folds.deposit_pitch;
  const int by_unit = share.role.unit * pitch + share.role.lane;
  if (kind_of_units(share) == unit_kind::within_run) return store_deposit(memory, by_unit, by_unit, merge_unit(own));

  const divisor<uint32_t>& run_columns = share.parameters.run_columns;
  const division<int> start = divide(share.role.unit * columns, run_columns);
  int index = by_unit + start.quotient * pitch;
  if (kind_of_units(share) == unit_kind::own_runs)
    return unrolled<columns>([&](int i) { store_deposit(memory, index + i * pitch, i == 0 ? by_unit : -1, own[i]); });

  int run_end = static_cast<int>(run_columns.value) - start.remainder;
  Partial segment = own[0];
  unrolled<columns - 1>([&](int i) {
    const bool ends = i + 1 == run_end;
    if (ends) store_deposit(memory, index, index, segment);
    index += ends ? pitch : 0;
    run_end += ends ? static_cast<int>(run_columns.value) : 0;
    const Partial longer = merge(segment, own[i + 1]);
    segment = ends ? own[i + 1] : longer;
  });
  store_deposit(memory, index, index, segment);
}

/// Calls `store(domain, partial)` for each of the tile's domains. The deposits must be behind a barrier.
template <class Partial, class Walker, class Store>
NORMSHIFT_DEVICE void fold_deposits(const tile<Walker>& share, Store store) {
  const norm_parameters& parameters = share.parameters;
  const tile_memory<Walker, Partial> memory{parameters.shared};
  const auto width = static_cast<int>(parameters.run_columns.value);
  const auto unit_of = [](int column) { return static_cast<int>(static_cast<uint32_t>(column) / Walker::columns); };
  const auto gather = [&](int run, item_share items) {
    Partial total = {};
    // A domain has one run in each copy.
    NORMSHIFT_NO_UNROLL
    do {
      const int unit = unit_of(run * width);
      const int last_unit = unit_of(smaller(run * width + width, share.columns) - 1);
      const int first = segment_start(share, unit, run);
      const int first_count = kind_of_units(share) == unit_kind::own_runs ? segment_start(share, unit, 0) : first;
      total = merge_share<deposit_batch>(total, items, (last_unit - unit + 1) * parameters.tiling.lanes, [&](int item) {
        return load_deposit(memory, first + item, first_count + item);
      });
      run += share.domains;
    } while (Walker::kind == walker_kind::columns && run * width < share.columns);
    return total;
  };
  fold(share.helper(), parameters.folds.domain_crew, share.domains, gather, store);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
