// Devices that stretch the planner in different directions.
#pragma once

#include <normshift/detail/core/launch_types.hpp>

#include <array>

namespace emulator {

using normshift::detail::launch_limits;

inline std::array<launch_limits, 4> made_up_devices() {
  const launch_limits hopper;
  launch_limits one_sm = hopper;
  one_sm.device.sms = 1;
  launch_limits large = hopper;
  large.device.sms = 148;
  large.kernel.max_cluster_blocks = 8;
  large.kernel.checked_tanh = 0;
  // Little shared memory and no clusters, so that small tensors already overflow the ring.
  const launch_limits small = {{3, 1024, 16, 65536, 48 * 1024, 48 * 1024, 0, 1 << 12}, {80, 1, 0, 0}};
  return {hopper, one_sm, large, small};
}

} // namespace emulator
