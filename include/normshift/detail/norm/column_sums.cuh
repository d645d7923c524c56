// Group norm backward's sums over each column of a tile, and the tile's share of the gradients that follow from them.
// With A and B as in backward_pass.cuh, and S = sum (x - mean):
//
//   dbeta = (1 + scale) A    dgamma = (1 + scale) rstd B    dshift = A    dscale = gamma rstd B + beta A
//   dbias = sum dx, which is linear in A and S once the domain's correction is known
#pragma once

#include "channel_values.cuh"
#include "letter.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real>
struct column_sums {
  gradient_sums<Real> gradient;
  Real centred; ///< S
};

template <class Real>
NORMSHIFT_DEVICE column_sums<Real> merge(const column_sums<Real>& a, const column_sums<Real>& b) {
  return {merge(a.gradient, b.gradient), a.centred + b.centred};
}

NORMSHIFT_DEVICE bool sums_columns(const norm_stages& stages) {
  return stages.sums_parameters || stages.sums_modulation || stages.sums_bias;
}

template <class Walker>
using backward_memory = tile_memory<Walker, gradient_sums<statistic_t<typename Walker::element>>>;

template <class Walker, class Real>
NORMSHIFT_DEVICE void deposit_columns(const tile<Walker>& share,
                                      const registers<column_sums<Real>, Walker::columns>& own) {
  const backward_memory<Walker> memory{share.parameters.shared};
  const int first = share.role.thread * memory.padded_unit;
  unrolled<Walker::columns>(
      [&](int i) { memory.column_deposits()[first + i] = {own[i].gradient.plain, own[i].gradient.centred}; });
  if (share.stages.sums_bias)
    unrolled<Walker::columns>([&](int i) { memory.centred_deposits()[first + i] = own[i].centred; });
}

/// The two gradients of a `pending_kind`, for one channel of one sample.
template <class T>
NORMSHIFT_DEVICE registers<gradient_target<T>, 2> targets_of(const norm_parameters& parameters, int kind,
                                                             int64_t sample, int64_t channel) {
  const channel_gradients& gradients = rarely_read(parameters.gradients);
  if (kind == pending_parameters)
    return {{{parameters, gradients.dgamma, channel}, {parameters, gradients.dbeta, channel}}};
  if (kind == pending_modulation) return {{{gradients.dscale, sample, channel}, {gradients.dshift, sample, channel}}};
  return {{{gradients.dbias, sample, channel}, {}}};
}

/// Leaves the tile's share in the workspace, or writes the gradients themselves if no other tile has a share.
template <pending_kind Kind, class Walker, class Real>
NORMSHIFT_DEVICE void hand_in(const tile<Walker>& share, int column, const real_pair<Real>& gradients) {
  const pending_pairs& pending = share.parameters.pending;
  if (Kind == pending_parameters || !share.stages.one_row_part) {
    const int64_t first = share.stages.joined ? share.split(0).quotient * share.distinct_columns() : share.first_column;
    const int64_t index = pending.first_pairs[Kind] + share.role.row_part * pending.part_pairs + first + column;
    pending_letter<Real>(gradients).post(pending_letter<Real>::nth(pending.pairs, index));
  } else {
    const auto [sample, channel] = share.split(column);
    const auto targets = targets_of<typename Walker::element>(share.parameters, Kind, sample, channel);
    targets[0].write(gradients.first);
    targets[1].write(gradients.second);
  }
}

/// The deposits must be behind a barrier. This runs beside the fold of the domains, on the threads that it leaves idle.
template <class Walker>
NORMSHIFT_DEVICE void fold_columns(const tile<Walker>& share) {
  using real = statistic_t<typename Walker::element>;
  const norm_parameters& parameters = share.parameters;
  const backward_memory<Walker> memory{parameters.shared};
  const bool across = share.stages.across;
  const int lane_stride = across ? parameters.tiling.units * memory.padded_unit : 1;
  const auto gather = [&](int column, item_share lanes) {
    column_sums<real> total = {};
    NORMSHIFT_NO_UNROLL
    do {
      const int first = across ? memory.padded(column) : column * parameters.tiling.lanes;
      total = merge_share<deposit_batch>(total, lanes, parameters.tiling.lanes, [&](int lane) {
        const int index = first + lane * lane_stride;
        const real_pair<real> sums = memory.column_deposits()[index];
        return column_sums<real>{{sums.first, sums.second},
                                 share.stages.sums_bias ? memory.centred_deposits()[index] : 0};
      });
      column += share.distinct_columns();
    } while (Walker::kind == walker_kind::columns && column < share.columns);
    return total;
  };
  const auto store = [&](int column, const column_sums<real>& total) {
    const column_factors<real> factors = memory.factors()[column];
    const real plain = total.gradient.plain;
    const real normalised = total.gradient.centred * factors.rstd;
    if (share.stages.sums_parameters)
      hand_in<pending_parameters>(share, column,
                                  real_pair<real>{normalised * factors.modulation, plain * factors.modulation});
    if (share.stages.sums_modulation)
      hand_in<pending_modulation>(share, column,
                                  real_pair<real>{factors.gamma * normalised + factors.beta * plain, plain});
    if (share.stages.sums_bias) memory.bias_terms()[column] = {plain, total.centred};
  };
  block_worker worker = share.helper();
  worker.number += parameters.column_sums.spare_threads;
  if (worker.number >= worker.threads) worker.number -= worker.threads;
  fold(worker, parameters.column_sums.crew, share.distinct_columns(), gather, store);
}

/// The columns' sums and the domains' results must be behind a barrier.
template <class Walker>
NORMSHIFT_DEVICE void hand_in_dbias(const tile<Walker>& share) {
  using real = statistic_t<typename Walker::element>;
  const backward_memory<Walker> memory{share.parameters.shared};
  // One tile takes the constant term for all the rows, which spares counting its own.
  const real rows = share.role.row_part == 0 ? value_of<real>(share.parameters.pending.plane_size) : 0;
  share.spread(share.distinct_columns(), [&](int column) {
    const column_coefficients<real> coefficients = memory.coefficients()[memory.padded(column)];
    const auto [slope, constant] = memory.results()[coefficients.result];
    const auto [plain, centred] = memory.bias_terms()[column];
    hand_in<pending_bias>(share, column,
                          real_pair<real>{coefficients.scale * plain + (slope * centred + constant * rows), 0});
  });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
