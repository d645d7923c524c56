// Times cuDNN's batch norm on a workload's own buffers.
#pragma once

#include "fixture.hpp"

namespace bench {

/// Microseconds a call. NaN if cuDNN is not installed, or has no kernel for the workload.
double time_cudnn(const fixture& workbench, bool backward, int replays);

} // namespace bench
