// Checks the calls of <normshift/statistics.cuh>, and makes their kernels' parameters.
#pragma once

#include "../validate/validate.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline launch_shape statistics_shape(int64_t count) {
  return {std::min<int64_t>(ceil_div(count, statistics_threads), 1 << 16), statistics_threads};
}

template <class Real>
status describe_merge(const merge_moments_args<Real>& args, int real_bytes, moments_merge& job) {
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
  check.aligned("local", args.local, real_bytes);
  check_statistics(check, outputs, real_bytes);
  const bool uses_running = args.moving_statistics || args.frozen_statistics;
  check.require(!uses_running || args.statistics == 0 || (args.running_mean != nullptr && args.running_var != nullptr),
                "moving statistics need both running_mean and running_var");
  if (check.ok() && args.statistics > 0) {
    const int64_t bytes = args.statistics * real_bytes;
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
  job = {args.local, args.parts, args.statistics, outputs};
  return check.result();
}

inline status validate(const variance_conversion& job, int real_bytes) {
  argument_checker check;
  check.require(job.count >= 0 && job.count <= max_elements, "count (%lld) must be from 0 to 2^56",
                printable(job.count));
  check.require(job.rstd != nullptr || job.count == 0, "rstd is null, and this call needs it");
  check.require(job.variance != nullptr || job.count == 0, "variance is null, and this call needs it");
  check.aligned("rstd", job.rstd, real_bytes);
  check.aligned("variance", job.variance, real_bytes);
  check.epsilon(job.epsilon);
  if (check.ok() && job.variance != job.rstd) {
    footprints memory;
    memory.array("rstd", memory_use::read, job.rstd, job.count * real_bytes);
    memory.array("variance", memory_use::write, job.variance, job.count * real_bytes);
    memory.require_apart(check);
  }
  return check.result();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
