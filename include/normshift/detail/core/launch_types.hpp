// The plain types that cross the seam.
#pragma once

#include "../../status.hpp"
#include "device_limits.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct launch_shape {
  int64_t blocks = 1;
  int threads = warp_size;
  int shared_bytes = 0;
  int cluster_blocks = 1;
  bool dependent = false; ///< May start before the kernel ahead of it ends, and calls `wait_for_previous_kernel`.
};

struct launch_limits {
  device_limits device;
  kernel_limits kernel;
};

/// What the runtime made of a query or a launch.
struct runtime_result {
  const char* error = nullptr;
  bool too_large = false;                     ///< The blocks of a cluster do not fit. Another schedule may.
  status_code code = status_code::cuda_error; ///< Any other means that we refused before the runtime could.
  int runtime_code = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
