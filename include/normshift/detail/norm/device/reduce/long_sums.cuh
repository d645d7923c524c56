// Sums of many terms. Added one after another, equal terms are all rounded the same way, and the error grows with their
// number: to 1e-5 after some hundreds. So longer sums are compensated.
#pragma once

#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Kahan's compensated sum.
template <class Real>
class long_sum {
public:
  NORMSHIFT_DEVICE void add(Real term) {
    const Real corrected = term - excess_;
    const Real sum = sum_ + corrected;
    const Real excess = (sum - sum_) - corrected;
    excess_ = is_finite(excess) ? excess : 0; // An infinite sum stays infinite.
    sum_ = sum;
  }
  NORMSHIFT_DEVICE Real get() const { return sum_; }

private:
  Real sum_ = 0;
  Real excess_ = 0;
};

/// The total of any number of partials that each are two plain sums.
template <class Partial>
class long_total {
public:
  NORMSHIFT_DEVICE void add(const Partial& partial) {
    const auto [first, second] = partial;
    first_.add(first);
    second_.add(second);
  }
  NORMSHIFT_DEVICE Partial get() const { return {first_.get(), second_.get()}; }

private:
  long_sum<std::conditional_t<sizeof(Partial) == 2 * sizeof(double), double, float>> first_, second_;
};

template <class Real>
class long_total<moments<Real>> {
public:
  NORMSHIFT_DEVICE void add(const moments<Real>& partial) {
    const moments<Real> merged = merge(moments<Real>{count_.get(), mean_, 0}, partial);
    count_.add(partial.count);
    mean_ = merged.mean;
    m2_.add(merged.m2);
  }
  NORMSHIFT_DEVICE moments<Real> get() const { return {count_.get(), mean_, m2_.get()}; }

private:
  long_sum<Real> count_, m2_;
  Real mean_ = 0;
};

/// The same interface, for partials that are known to be few.
template <class Partial>
class short_total {
public:
  NORMSHIFT_DEVICE void add(const Partial& partial) { total_ = merge(total_, partial); }
  NORMSHIFT_DEVICE Partial get() const { return total_; }

private:
  Partial total_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
