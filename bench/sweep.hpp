// Times many plans of each workload: the data that the planner's cost model is fitted to and judged by.
#pragma once

#include "workload.hpp"

#include <ostream>

namespace bench {

/// Writes a row for each plan timed. The planner's own choice comes first, as variant 0. If a workload has more than
/// `most_plans`, half of those timed are the ones predicted fastest, and the rest are drawn from all the others.
void sweep_plans(const workload& job, std::size_t most_plans, std::ostream& csv);

} // namespace bench
