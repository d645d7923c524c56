// What a block keeps about its tile in shared memory.
#pragma once

#include "../channel_values.cuh"
#include "tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// All that a column reads besides its rows.
template <class Walker>
struct column_inputs {
  using element = typename Walker::element;

  channel_values<element> channel;
  column_place<typename Walker::index> place = {};
  real_pair<statistic_t<element>> given = {}; ///< Its domain's statistics: those to use, or the running ones to update.
};

/// What turns a column's sums into group norm's gradients.
template <class Real>
struct alignas(4 * sizeof(Real)) column_factors {
  Real rstd;
  Real gain;
  Real gamma;
  Real beta;
};

/// The arrays of `shared_layout`, with their types.
template <class Walker, class Partial>
struct tile_memory {
  using real = statistic_t<typename Walker::element>;
  using pair = real_pair<real>;
  static constexpr int thread_columns = Walker::columns;
  /// Arrays by column have a gap after each thread's columns, so that neighbouring threads use different banks.
  static constexpr int padded_columns = thread_columns | 1;

  const shared_layout& layout;

  NORMSHIFT_DEVICE static int padded(int index) {
    return thread_columns == 1 ? index : index + static_cast<int>(static_cast<uint32_t>(index) / thread_columns);
  }

  // By column, the first padded.
  NORMSHIFT_DEVICE auto* coefficients() const { return at<column_coefficients<real>>(layout.coefficients); }
  NORMSHIFT_DEVICE auto* factors() const { return at<column_factors<real>>(layout.factors); }
  NORMSHIFT_DEVICE auto* dx_terms() const { return at<pair>(layout.dx_terms); }
  // By thread and column, padded.
  NORMSHIFT_DEVICE auto* column_partials() const { return at<pair>(layout.column_partials); }
  NORMSHIFT_DEVICE auto* centred_partials() const { return at<real>(layout.centred_partials); }
  // By segment and thread: see exchange/block_reduce.cuh.
  NORMSHIFT_DEVICE auto* thread_partials() const { return at<pair>(layout.thread_partials); }
  NORMSHIFT_DEVICE auto* counts() const { return at<real>(layout.counts); }
  // By domain, the last padded: what was known of it beforehand, its team's total, and what its columns need of that.
  NORMSHIFT_DEVICE auto* given() const { return at<pair>(layout.given); }
  NORMSHIFT_DEVICE auto* totals() const { return at<Partial>(layout.totals); }
  NORMSHIFT_DEVICE auto* results() const { return at<pair>(layout.results); }
  // By domain and sender, after the mbarrier that counts their bytes.
  NORMSHIFT_DEVICE auto* mbarrier() const { return at<uint64_t>(layout.mbarrier); }
  NORMSHIFT_DEVICE auto* messages() const { return at<uint64_t>(layout.mbarrier + mbarrier_bytes); }

  NORMSHIFT_DEVICE auto coefficients_of(int across) const {
    registers<column_coefficients<real>, thread_columns> own;
    unrolled<thread_columns>([&](int i) { own[i] = coefficients()[across * padded_columns + i]; });
    return own;
  }

private:
  template <class Value>
  NORMSHIFT_DEVICE static Value* at(int offset) {
    return reinterpret_cast<Value*>(shared_memory() + offset);
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
