// Checks and launches the calls of <normshift/statistics.cuh>.
#pragma once

#include "../../../host/diagnostics.cuh"
#include "../../device/statistics_kernels.cuh"
#include "../validate/validate.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

template <template <class> class Job, class Real>
status launch_statistics(const argument_checker& check, Job<Real> job, cudaStream_t stream) {
  static_assert(std::is_same_v<Real, statistic_t<Real>>, "statistics must be float or double");
  if (!check.ok() || job.count == 0) return check.result();
  launch_limits limits;
  const runtime_result usable = query_limits<statistics_kernel<Job<Real>>>(stream, limits);
  if (usable.error != nullptr) return status_of(usable);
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
  const bool uses_running = args.moving_statistics || args.frozen_statistics;
  check.require(!uses_running || args.statistics == 0 || (args.running_mean != nullptr && args.running_var != nullptr),
                "moving statistics need both running_mean and running_var");
  if (check.ok() && args.statistics > 0) {
    const int64_t bytes = args.statistics * int64_t{sizeof(Real)};
    // A thread reads all parts of its statistic before it writes, so the whole may replace one of them.
    const auto distance = reinterpret_cast<std::uintptr_t>(args.merged) - reinterpret_cast<std::uintptr_t>(args.local);
    const auto part_bytes = static_cast<uint64_t>(3 * bytes);
    const bool replaces_part = distance % part_bytes == 0 && distance / part_bytes < static_cast<uint64_t>(args.parts);
    footprints memory;
    memory.array("local", memory_use::read, args.local, 3 * bytes * args.parts);
    if (!replaces_part) memory.array("merged", memory_use::write, args.merged, 3 * bytes);
    memory.array("mean", memory_use::write, args.mean, bytes);
    add_written_statistics(memory, outputs, bytes);
    memory.require_apart(check);
  }
  if (uses_running) {
    outputs.given_mean = args.running_mean;
    outputs.given_variance = args.running_var;
  }
  if (args.frozen_statistics) outputs.running_mean = outputs.running_var = nullptr;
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
  if (check.ok() && job.variance != job.rstd) {
    footprints memory;
    memory.array("rstd", memory_use::read, job.rstd, job.count * int64_t{sizeof(Real)});
    memory.array("variance", memory_use::write, job.variance, job.count * int64_t{sizeof(Real)});
    memory.require_apart(check);
  }
  return launch_statistics(check, job, stream);
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
