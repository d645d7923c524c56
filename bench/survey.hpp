// Random ordinary problems, to find slow cases that no list of layers has.
#pragma once

#include "csv.hpp"

namespace bench {

/// A workloads file of 4 to 128 MB a tensor, which is the same on every run. A longer one starts with a shorter one.
csv_table survey_table(std::size_t problems);

} // namespace bench
