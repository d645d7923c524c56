// Calls that work on statistics alone, for either norm.
#pragma once

#include "detail/norm/host/launch/statistics.cuh"

NORMSHIFT_BEGIN_NAMESPACE
NORMSHIFT_BEGIN_LAUNCHERS

/// Merges the moments of several parts by their counts, in the order given. The host never learns the counts.
template <class Statistic>
status merge_moments(const merge_moments_args<Statistic>& args, cudaStream_t stream) {
  return detail::run_merge_moments(args, stream);
}

/// variance = max(1 / rstd^2 - epsilon, 0), for old Torch checkpoints, whose `running_std` is an inverse deviation.
/// The two arrays are in device memory, and may be the same.
template <class Statistic>
status variance_from_rstd(const Statistic* rstd, Statistic* variance, std::int64_t count, double epsilon,
                          cudaStream_t stream) {
  return detail::run_variance_from_rstd(detail::variance_conversion<Statistic>{rstd, variance, count, epsilon}, stream);
}

NORMSHIFT_END_LAUNCHERS
NORMSHIFT_END_NAMESPACE
