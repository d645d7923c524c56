// The small kernels of <normshift/statistics.cuh>: a thread for each statistic.
#pragma once

#include "reduce/long_sums.cuh"
#include "statistics.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int statistics_threads = 128;

template <class Real>
struct moments_merge {
  const moments<Real>* local;
  int parts;
  int64_t count;
  domain_statistics outputs;

  NORMSHIFT_DEVICE void operator()(int64_t index) const {
    const real_pair<Real> before = read_running_statistics<Real>(outputs, index);
    long_total<moments<Real>> merged;
    for (int part = 0; part < parts; ++part) {
      const moments<Real> next = local[part * count + index];
      if (next.count > 0) merged.add(next); // An empty part's mean may be anything.
    }
    const moments<Real> total = merged.get();
    record_moments(outputs, index, total, before);
    const bool is_given = outputs.given_mean != nullptr;
    const Real variance = is_given ? read_or_zero<Real>(outputs.given_variance, index)
                                   : total.m2 * variance_weight(total.count, outputs.variance);
    write_if_wanted(outputs.mean, index, is_given ? read_or_zero<Real>(outputs.given_mean, index) : total.mean);
    write_if_wanted(outputs.rstd, index, checked_inverse_root(variance + static_cast<Real>(outputs.epsilon)));
  }
};

template <class Real>
struct variance_conversion {
  const Real* rstd;
  Real* variance;
  int64_t count;
  double epsilon;

  /// In double, since the difference cancels when the variance is far below epsilon.
  NORMSHIFT_DEVICE void operator()(int64_t index) const {
    const double inverse = rstd[index];
    variance[index] = static_cast<Real>(larger(1 / (inverse * inverse) - epsilon, 0.0));
  }
};

NORMSHIFT_BEGIN_LAUNCHERS

template <class Job>
NORMSHIFT_KERNEL(statistics_threads)
void statistics_kernel(const NORMSHIFT_GRID_CONSTANT Job job) {
  if constexpr (NORMSHIFT_HAS_KERNELS) for_each_in_grid(job.count, [&](int64_t index) { job(index); });
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
