// How one thread gathers moments. Both ways measure deviations from a mean, so an offset or an outlier costs nothing.
// The moments are those of x times `factor`.
#pragma once

#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// One element for each column a step: West's form of Welford's update. Its reciprocal serves all the columns, and so
/// does the weight of a square, which takes the factor in at no cost. The means are kept without it.
template <class Real, int Columns>
class column_moments {
public:
  template <class Step>
  NORMSHIFT_DEVICE void add(registers<Real, Columns> x, Real factor, const Step& step) {
    if (!step.is_whole()) {
      // A column's own mean changes neither of its moments, and `column` takes it out of the count again.
      unrolled<Columns>([&](int i) { x[i] = step.is_valid(i) ? x[i] : mean_[i]; });
      short_columns_ = ~step.valid();
    }
    count_ += 1;
    const Real weight = reciprocal(count_);
    const Real square_weight = (1 - weight) * (factor * factor);
    unrolled<Columns>([&](int i) {
      const Real gap = x[i] - mean_[i];
      add_product(mean_[i], gap, weight);
      add_product(m2_[i], gap * square_weight, gap);
    });
  }

  NORMSHIFT_DEVICE moments<Real> column(int index, Real factor) const {
    return {(short_columns_ >> index & 1U) != 0 ? count_ - 1 : count_, multiply(mean_[index], factor), m2_[index]};
  }

  NORMSHIFT_DEVICE column_moments merged_with(const column_moments& later, Real factor, Real inverse_factor) const {
    column_moments both;
    both.count_ = count_ + later.count_;
    both.short_columns_ = later.short_columns_;
    unrolled<Columns>([&](int i) {
      const moments<Real> merged = merge(column(i, factor), later.column(i, factor));
      both.mean_[i] = multiply(merged.mean, inverse_factor);
      both.m2_[i] = merged.m2;
    });
    return both;
  }

private:
  Real count_ = 0;
  uint32_t short_columns_ = 0; ///< Those that the last step did not have. No other step may lack any.
  registers<Real, Columns> mean_ = {};
  registers<Real, Columns> m2_ = {};
};

/// The moments of a line. They are taken around its first element, in one pass that treats short lines and whole ones
/// alike. That element is among so few that the difference loses three bits at most.
template <class Real, std::size_t Elements>
NORMSHIFT_DEVICE moments<Real> moments_of_line(const registers<Real, Elements>& x, Real factor, uint32_t valid) {
  const Real pivot = multiply(x[0], factor);
  Real sum = 0;
  Real squares = 0;
  unrolled<Elements - 1>([&](int i) {
    const Real gap = multiply_add(x[i + 1], factor, -pivot);
    if ((valid >> (i + 1) & 1U) != 0) sum += gap, add_product(squares, gap, gap);
  });
  const auto count = static_cast<Real>(count_bits(valid));
  const Real mean_gap =
      multiply(sum, valid == (1U << Elements) - 1 ? Real{1} / Elements : reciprocal(larger<Real>(count, 1)));
  return {count, pivot + mean_gap, multiply_add(-sum, mean_gap, squares)};
}

/// A pack or a line for one column a step: its own moments, merged into the rest. Those of a pack take two passes.
template <class Real, int Elements, bool Lines>
class pack_moments {
public:
  template <class Step>
  NORMSHIFT_DEVICE void add(const registers<Real, Elements>& x, Real factor, const Step& step) {
    if constexpr (Lines) {
      total_ = merge(total_, moments_of_line(x, factor, step.valid()));
    } else {
      total_ = merge(total_, step.is_whole() ? of_whole(x, factor) : of_part(x, factor, step));
    }
  }

  NORMSHIFT_DEVICE moments<Real> column(int /*index*/, Real /*factor*/) const { return total_; }

  NORMSHIFT_DEVICE pack_moments merged_with(pack_moments later, Real /*factor*/, Real /*inverse_factor*/) const {
    later.total_ = merge(total_, later.total_);
    return later;
  }

private:
  NORMSHIFT_DEVICE static moments<Real> of_whole(const registers<Real, Elements>& x, Real factor) {
    registers<Real, Elements / 2> pairs;
    unrolled<Elements / 2>([&](int i) { pairs[i] = multiply_add(x[2 * i], factor, x[2 * i + 1] * factor); });
    moments<Real> pack = {Elements, multiply(merge_all(pairs), Real{1} / Elements), 0};
    unrolled<Elements>([&](int i) { add_squared_gap(pack, x[i], factor); });
    return pack;
  }

  NORMSHIFT_DEVICE static void add_squared_gap(moments<Real>& pack, Real x, Real factor) {
    const Real gap = multiply_add(x, factor, -pack.mean);
    add_product(pack.m2, gap, gap);
  }

  /// Summed around one of the elements, which keeps equal ones exact. The others may be anything, even NaN.
  template <class Step>
  NORMSHIFT_DEVICE static moments<Real> of_part(const registers<Real, Elements>& x, Real factor, const Step& step) {
    Real pivot = 0;
    unrolled<Elements>([&](int i) { pivot = step.is_valid(i) ? x[i] : pivot; });
    pivot = multiply(pivot, factor);
    Real sum = 0;
    unrolled<Elements>([&](int i) {
      if (step.is_valid(i)) sum += multiply_add(x[i], factor, -pivot);
    });
    const auto count = static_cast<Real>(count_bits(step.valid()));
    moments<Real> pack = {count, multiply_add(sum, reciprocal(larger<Real>(count, 1)), pivot), 0};
    unrolled<Elements>([&](int i) {
      if (step.is_valid(i)) add_squared_gap(pack, x[i], factor);
    });
    return pack;
  }

  moments<Real> total_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
