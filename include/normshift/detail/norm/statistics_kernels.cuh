// The small kernels of <normshift/statistics.cuh>: a thread for each statistic.
#pragma once

#include "../diagnostics.cuh"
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
    moments<Real> total = {};
    for (int part = 0; part < parts; ++part) {
      const moments<Real> next = local[part * count + index];
      if (next.count > 0) total = merge(total, next); // An empty part's mean may be anything.
    }
    record_moments(outputs, index, total, before);
    write_if_wanted(outputs.mean, index, total.mean);
    write_if_wanted(outputs.rstd, index, inverse_deviation(outputs, total));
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
  const int64_t stride = int64_t{grid_blocks()} * block_threads();
  for (int64_t index = int64_t{block_index()} * block_threads() + thread_index(); index < job.count; index += stride) {
    job(index);
  }
}

template <template <class> class Job, class Real>
status launch_statistics(const argument_checker& check, Job<Real> job, cudaStream_t stream) {
  static_assert(std::is_same_v<Real, statistic_t<Real>>, "statistics must be float or double");
  if (!check.ok() || job.count == 0) return check.result();
  launch_shape shape;
  shape.threads = statistics_threads;
  shape.blocks = std::min<int64_t>(ceil_div(job.count, statistics_threads), 1 << 16);
  return status_of(launch(statistics_kernel<Job<Real>>, shape, stream, job));
}

template <class Real>
status run_merge_moments(const merge_moments_args<Real>& args, cudaStream_t stream) {
  domain_statistics outputs;
  outputs.mean = args.mean;
  outputs.rstd = args.rstd;
  outputs.totals = args.merged;
  outputs.running_mean = args.running_mean;
  outputs.running_var = args.running_var;
  outputs.epsilon = args.epsilon;
  outputs.momentum = args.momentum;
  outputs.variance = args.variance;
  outputs.running_variance = args.running_variance;

  argument_checker check;
  check.require(args.parts >= 1, "parts (%d) must be at least 1", args.parts);
  check.require(args.statistics >= 0 && product_fits(args.parts, args.statistics),
                "statistics (%lld) must not be negative, or overflow when multiplied by parts",
                printable(args.statistics));
  check.require(args.local != nullptr || args.statistics == 0, "local is null, and this call needs it");
  check.aligned("local", args.local, sizeof(Real));
  check_statistics(check, outputs, sizeof(Real));
  return launch_statistics(check, moments_merge<Real>{args.local, args.parts, args.statistics, outputs}, stream);
}

template <class Real>
status run_variance_from_rstd(const variance_conversion<Real>& job, cudaStream_t stream) {
  argument_checker check;
  check.require(job.count >= 0 && job.count <= max_elements, "count (%lld) must be from 0 to 2^56",
                printable(job.count));
  check.require(job.rstd != nullptr || job.count == 0, "rstd is null, and this call needs it");
  check.require(job.variance != nullptr || job.count == 0, "variance is null, and this call needs it");
  check.aligned("rstd", job.rstd, sizeof(Real));
  check.aligned("variance", job.variance, sizeof(Real));
  check_epsilon(check, job.epsilon);
  return launch_statistics(check, job, stream);
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
