// Group norm backward's sums over each column of a tile, on their way to `finish_gradients`.
#pragma once

#include "channel_values.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real>
struct column_sums {
  gradient_sums<Real> gradient;
  Real dx;
};

template <class Real>
NORMSHIFT_DEVICE column_sums<Real> merge(const column_sums<Real>& a, const column_sums<Real>& b) {
  return {merge(a.gradient, b.gradient), a.dx + b.dx};
}

template <class Walker>
NORMSHIFT_DEVICE int64_t pending_index(const tile<Walker>& share, int slot) {
  const norm_tiling& tiling = share.parameters.tiling;
  return share.role.row_part * (tiling.domains * tiling.domain_columns) + share.first_column + share.local_column(slot);
}

template <class Walker, class Real>
NORMSHIFT_DEVICE void write_pending_sums(const tile<Walker>& share, int slot, const gradient_sums<Real>& sums) {
  void* const pending = share.parameters.pending.column_sums;
  if (pending == nullptr) return;
  const Real rstd = shared_at<column_coefficients<Real>>(share.parameters.shared.coefficients)[slot].rstd;
  static_cast<real_pair<Real>*>(pending)[pending_index(share, slot)] = {sums.plain, sums.centred * rstd};
}

/// With one row part, this is dbias itself.
template <class Walker, class Real>
NORMSHIFT_DEVICE void write_dx_sum(const tile<Walker>& share, int slot, Real sum) {
  const norm_parameters& parameters = share.parameters;
  if (parameters.pending.bias_sums != nullptr)
    return write_if_wanted(parameters.pending.bias_sums, pending_index(share, slot), sum);
  const auto [sample, channel] = share.split(share.first_column + share.local_column(slot));
  write_if_wanted<typename Walker::element>(parameters.gradients.dbias, sample, channel, sum);
}

/// Folds the lanes of each column and writes the sums: those of dx if dbias is wanted, and optionally A and B.
template <class Walker>
NORMSHIFT_DEVICE void write_column_sums(const tile<Walker>& share, bool with_gradient_sums) {
  using real = statistic_t<typename Walker::element>;
  const norm_parameters& parameters = share.parameters;
  if (!with_gradient_sums && !parameters.sums_dx) return;
  const tile_memory<real, gradient_sums<real>> memory{parameters.shared};
  fold(
      block_crews(parameters.tiling.column_crew), share.slots(), parameters.tiling.lanes,
      [&](int slot, int lane) {
        const int index = deposit_index(parameters.tiling, slot, lane);
        const real_pair<real> sums = with_gradient_sums ? memory.deposits()[index] : real_pair<real>{};
        return column_sums<real>{{sums.first, sums.second}, parameters.sums_dx ? memory.bias_deposits()[index] : 0};
      },
      [&](int slot, const column_sums<real>& total) {
        if (!share.holds(slot)) return;
        if (with_gradient_sums) write_pending_sums(share, slot, total.gradient);
        if (parameters.sums_dx) write_dx_sum(share, slot, total.dx);
      });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
