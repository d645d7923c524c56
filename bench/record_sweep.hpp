// Times the plans of a sweep.
#pragma once

#include "workload.hpp"

#include <ostream>

namespace bench {

/// Writes a row for each pass, with every plan on the planner's shortlist. It also times the `others` that are
/// predicted to be fastest, and keeps the best of those, which shows what the shortlist loses.
void record_sweep(const workload& job, std::size_t others, std::ostream& csv);

} // namespace bench
