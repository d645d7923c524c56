// How one thread gathers moments. Both ways measure deviations from a mean, so an offset or an outlier costs nothing.
#pragma once

#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// One element for each column a step: Welford's update, whose one reciprocal serves all the columns.
template <class Real, int Columns>
class column_moments {
public:
  template <class Step>
  NORMSHIFT_DEVICE void add(const registers<Real, Columns>& x, const Step& /*step*/) {
    count_ += 1;
    const Real weight = reciprocal(count_);
    unrolled<Columns>([&](int i) {
      const Real gap = x[i] - mean_[i];
      mean_[i] += gap * weight;
      m2_[i] += gap * (x[i] - mean_[i]);
    });
  }

  NORMSHIFT_DEVICE moments<Real> column(int index) const { return {count_, mean_[index], m2_[index]}; }

private:
  Real count_ = 0;
  registers<Real, Columns> mean_ = {};
  registers<Real, Columns> m2_ = {};
};

/// A whole pack for one column a step: the pack's own moments in two passes, merged into the rest.
template <class Real, int Elements>
class pack_moments {
public:
  template <class Step>
  NORMSHIFT_DEVICE void add(const registers<Real, Elements>& x, const Step& step) {
    total_ = merge(total_, step.is_whole() ? moments_of(x) : of_part(x, step));
  }

  NORMSHIFT_DEVICE moments<Real> column(int /*index*/) const { return total_; }

private:
  /// Summed around one of the elements, which keeps equal ones exact. The others may be anything, even NaN.
  template <class Step>
  NORMSHIFT_DEVICE static moments<Real> of_part(const registers<Real, Elements>& x, const Step& step) {
    Real pivot = 0;
    unrolled<Elements>([&](int i) { pivot = step.is_valid(i) ? x[i] : pivot; });
    Real sum = 0;
    unrolled<Elements>([&](int i) {
      if (step.is_valid(i)) sum += x[i] - pivot;
    });
    const auto count = static_cast<Real>(count_bits(step.valid()));
    moments<Real> pack = {count, pivot + sum * reciprocal(larger<Real>(count, 1)), 0};
    unrolled<Elements>([&](int i) {
      if (step.is_valid(i)) pack.m2 += (x[i] - pack.mean) * (x[i] - pack.mean);
    });
    return pack;
  }

  moments<Real> total_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
