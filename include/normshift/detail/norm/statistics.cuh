// From a domain's moments to the statistics that users see.
#pragma once

#include "channel_values.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// 1 / M or 1 / (M - 1), and 0 where that would divide by zero.
template <class Real>
NORMSHIFT_DEVICE Real variance_weight(Real count, variance_kind kind) {
  const Real degrees = kind == variance_kind::unbiased ? count - 1 : count;
  return degrees > 0 ? reciprocal(degrees) : 0;
}

template <class Real>
NORMSHIFT_DEVICE Real inverse_deviation(const domain_statistics& statistics, const moments<Real>& total) {
  return inverse_root(total.m2 * variance_weight(total.count, statistics.variance) +
                      static_cast<Real>(statistics.epsilon));
}

template <class Real>
NORMSHIFT_DEVICE real_pair<Real> read_running_statistics(const domain_statistics& statistics, int64_t domain) {
  return {read_or_zero<Real>(statistics.running_mean, domain), read_or_zero<Real>(statistics.running_var, domain)};
}

/// Writes the moments themselves, and moves the running statistics on from `before`.
template <class Real>
NORMSHIFT_DEVICE void record_moments(const domain_statistics& statistics, int64_t domain, const moments<Real>& total,
                                     const real_pair<Real>& before) {
  write_if_wanted(statistics.totals, domain, total);
  if (total.count == 0 || (statistics.running_mean == nullptr && statistics.running_var == nullptr)) return;
  const auto fresh = static_cast<Real>(statistics.momentum);
  const auto kept = static_cast<Real>(1 - statistics.momentum);
  const Real variance = total.m2 * variance_weight(total.count, statistics.running_variance);
  write_if_wanted(statistics.running_mean, domain, kept * before.first + fresh * total.mean);
  write_if_wanted(statistics.running_var, domain, kept * before.second + fresh * variance);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
