// Group norm backward's sums over each column of a tile, and the tile's share of the gradients that follow from them.
// With A and B as in backward.cuh, and S = sum (x - mean):
//
//   dbeta = gain A    dgamma = gain rstd B    doffset = A    dgain = gamma rstd B + beta A
//   daddend = sum dx, which is linear in A and S once the domain's correction is known
#pragma once

#include "../../reduce/message.cuh"
#include "../tile_memory.cuh"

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

template <class Real>
NORMSHIFT_DEVICE column_sums<Real> shuffle_down(const column_sums<Real>& own, int distance) {
  return {shuffle_down(own.gradient, distance), shuffle_down(own.centred, distance)};
}

/// A step's own sum comes first, so that the running one is rounded once a step.
template <class Walker, class Term>
NORMSHIFT_DEVICE auto sum_of_column(int column, Term term_of) {
  auto sum = term_of(column); // NOLINT(misc-const-correctness): it grows in some builds.
  if constexpr (Walker::elements > Walker::columns)
    unrolled<Walker::elements - 1>([&](int i) { sum += term_of(i + 1); });
  return sum;
}

template <class Walker>
class column_gradients {
public:
  using real = statistic_t<typename Walker::element>;

  NORMSHIFT_DEVICE column_gradients(const norm_parameters& parameters, const block_tile<Walker>& tile)
      : tile_(tile), reduction_(parameters.column_sums), partials_(parameters.partials),
        gradients_(parameters.gradients), memory_{tile.shared} {}

  NORMSHIFT_DEVICE void store(const registers<column_sums<real>, Walker::columns>& own) const {
    const thread_role& role = tile_.role;
    const bool is_moved = tile_.has(feature::paired_rows) && role.in_tile;
    const int first =
        (is_moved ? role.down * tile_.tiling.threads_across + role.across : role.thread) * memory_.padded_columns;
    unrolled<Walker::columns>(
        [&](int i) { memory_.column_partials()[first + i] = {own[i].gradient.plain, own[i].gradient.centred}; });
    if (tile_.has(feature::sums_dx))
      unrolled<Walker::columns>([&](int i) { memory_.centred_partials()[first + i] = own[i].centred; });
  }

  /// What `store` left must be behind a barrier. This runs beside the reduction of the domains, on the threads that it
  /// leaves idle.
  NORMSHIFT_DEVICE void reduce() const {
    block_thread own = tile_.from_end();
    own.number += reduction_.spare_threads;
    if (own.number >= own.threads) own.number -= own.threads;
    reduce_by_subwarps(
        own, reduction_.subwarp_log2, tile_.distinct_columns(),
        [&](int column, strided_range threads) { return gather(column, threads); },
        [&](int column, const column_sums<real>& total) { use_total(column, total); });
  }

  /// The columns' sums and the domains' results must be behind a barrier.
  NORMSHIFT_DEVICE void write_sums_of_dx() const {
    tile_.for_each(tile_.distinct_columns(), [&](int column) { write<dx_gradients>(column, {sum_of_dx(column), 0}); });
  }

  // In the second walk a thread can also sum its results themselves: dx, or in forward y.
  using result_sums = registers<long_sum<real>, Walker::columns>;

  template <class Step>
  NORMSHIFT_DEVICE static void add(const Step& step, const typename Step::values& results, result_sums& sums) {
    unrolled<Walker::columns>([&](int column) {
      sums[column].add(sum_of_column<Walker>(column, [&](int i) { return step.is_valid(i) ? results[i] : 0; }));
    });
  }

  /// The whole block must call.
  NORMSHIFT_DEVICE void write_result_sums(const result_sums& sums, bool as_means) const {
    registers<column_sums<real>, Walker::columns> own = {};
    unrolled<Walker::columns>([&](int i) { own[i].gradient.plain = sums[i].get(); });
    store(own);
    sync_block();
    reduce_by_subwarps(
        tile_.from_end(), reduction_.subwarp_log2, tile_.distinct_columns(),
        [&](int column, strided_range threads) { return gather(column, threads); },
        [&](int column, const column_sums<real>& total) {
          const real sum = total.gradient.plain;
          write<dx_gradients>(column, {as_means ? sum / value_of<real>(partials_.plane_size) : sum, 0});
        });
  }

private:
  NORMSHIFT_DEVICE real sum_of_dx(int column) const {
    // One tile takes the constant term for all the rows, which spares counting its own.
    const real rows = tile_.role.row_split == 0 ? value_of<real>(partials_.plane_size) : 0;
    const column_coefficients<real> coefficients = memory_.coefficients()[memory_.padded(column)];
    const auto [slope, constant] = memory_.results()[coefficients.result];
    const auto [plain, centred] = memory_.dx_terms()[column];
    return multiply_add(coefficients.scale, plain, multiply_add(slope, centred, constant * rows));
  }

  NORMSHIFT_DEVICE column_sums<real> gather(int column, strided_range threads) const {
    const bool row_major = tile_.has(feature::row_major);
    const int stride = row_major ? tile_.tiling.threads_across * memory_.padded_columns : 1;
    column_sums<real> total = {};
    NORMSHIFT_NO_UNROLL
    do {
      const int first = row_major ? memory_.padded(column) : column * tile_.tiling.threads_down;
      total = merge_range<partial_batch>(total, threads, tile_.tiling.threads_down, [&](int down) {
        const int index = first + down * stride;
        const real_pair<real> sums = memory_.column_partials()[index];
        return column_sums<real>{{sums.first, sums.second},
                                 tile_.has(feature::sums_dx) ? memory_.centred_partials()[index] : 0};
      });
      column += tile_.distinct_columns();
    } while (Walker::kind == walker_kind::columns && column < tile_.columns);
    return total;
  }

  NORMSHIFT_DEVICE void use_total(int column, const column_sums<real>& total) const {
    const column_factors<real> factors = memory_.factors()[column];
    const real plain = total.gradient.plain;
    const real normalised = total.gradient.centred * factors.rstd;
    if (tile_.has(feature::sums_affine))
      write<affine_gradients>(column, {normalised * factors.gain, plain * factors.gain});
    if (tile_.has(feature::sums_dz))
      write<dz_gradients>(column, {multiply_add(factors.gamma, normalised, factors.beta * plain), plain});
    if (tile_.has(feature::sums_dx)) memory_.dx_terms()[column] = {plain, total.centred};
  }

  /// Leaves the tile's share in the workspace, or writes the gradients themselves if no other tile has a share.
  template <gradient_kind Kind>
  NORMSHIFT_DEVICE void write(int column, const real_pair<real>& pair) const {
    if (Kind == affine_gradients || !tile_.has(feature::unsplit_rows)) {
      const int64_t first =
          tile_.has(feature::joined_pixels) ? tile_.split(0).quotient * tile_.distinct_columns() : tile_.first_column;
      const int64_t index = partials_.first_pairs[Kind] + tile_.role.row_split * partials_.split_pairs + first + column;
      gradient_message<real>(pair).write(gradient_message<real>::nth(partials_.pairs, index));
    } else {
      const auto [sample, channel] = tile_.split(column);
      const auto targets = targets_of<typename Walker::element>(rarely_read(gradients_), false, Kind, sample, channel);
      targets[0].write(pair.first);
      targets[1].write(pair.second);
    }
  }

  const block_tile<Walker>& tile_;
  const column_reduction& reduction_;
  const gradient_partials& partials_;
  const channel_gradients& gradients_;
  tile_memory<Walker, gradient_sums<real>> memory_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
