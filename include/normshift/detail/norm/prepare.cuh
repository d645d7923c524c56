// A thread for each column of a tile reads the small arrays, and leaves the column's coefficients to the rest.
#pragma once

#include "channel_values.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Only issues the loads.
template <class Pass, class Walker>
NORMSHIFT_DEVICE column_inputs<Walker> load_column(const tile<Walker>& share, int column) {
  using real = typename Pass::real;
  const column_sources& sources = share.parameters.sources;
  column_inputs<Walker> inputs;
  if (column >= share.columns) return inputs;
  const auto place = inputs.place = share.place(column);
  // Running statistics are read only by the thread that will write them.
  if (Pass::backward || !share.stages.own_totals || place.leads)
    inputs.given = {read_or_zero<real>(sources.mean, place.statistic),
                    read_or_zero<real>(sources.spread, place.statistic)};
  inputs.channel.load(share.parameters, place.sample, place.channel);
  return inputs;
}

/// `inputs` is what `load_column` gave for the column with the thread's number as a helper.
template <class Pass, class Walker>
NORMSHIFT_DEVICE void prepare_own_column(const Pass& pass, const tile<Walker>& share,
                                         const column_inputs<Walker>& inputs) {
  if (share.role.helper < share.columns) pass.prepare_column(share.role.helper, inputs);
}

/// Those of a tile that has more columns than threads.
template <class Pass, class Walker>
NORMSHIFT_DEVICE void prepare_further_columns(const Pass& pass, const tile<Walker>& share) {
  if (Walker::columns > 1 && share.stages.wide) {
    const int threads = share.parameters.tiling.threads;
    NORMSHIFT_NO_UNROLL
    for (int column = share.role.helper + threads; column < share.columns; column += threads) {
      pass.prepare_column(column, load_column<Pass>(share, column));
    }
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
