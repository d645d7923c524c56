// Checks a workload's result against float64, on the device, where a CPU would take minutes.
#pragma once

#include "fixture.hpp"

namespace bench {

/// Runs forward on the first set, and with `backward` that too. Throws if a result breaks the accuracy contract.
void verify(const fixture& workbench, bool backward);

} // namespace bench
