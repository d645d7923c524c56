#include "accuracy.hpp"

#include <algorithm>
#include <sstream>

namespace support {

double contract_error(dtype element, bool backward, double condition) {
  if (element == dtype::f64) return 1e-12 * condition;
  return (backward ? 1e-5 : 1e-6) * condition;
}

std::string compare(const char* name, dtype type, const values& got, const expected& exact, tolerance allowed) {
  std::ostringstream fault;
  double squared_error = 0;
  double squared_rounding = 0;
  double squared_norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double rounded = round_to(type, exact[i]);
    if (std::isfinite(got[i]) != std::isfinite(rounded)) {
      fault << name << '[' << i << "] is " << got[i] << ", not " << exact[i] << "; ";
      return fault.str();
    }
    if (!std::isfinite(rounded)) continue;
    squared_error += (got[i] - exact[i]) * (got[i] - exact[i]);
    squared_rounding += (rounded - exact[i]) * (rounded - exact[i]);
    squared_norm += exact[i] * exact[i];
  }
  const double norm = std::max(std::sqrt(squared_norm), allowed.allows_cancellation ? exact.term_norm() : 0);
  const double limit = std::max(1.5 * std::sqrt(squared_rounding), allowed.relative * norm);
  if (std::sqrt(squared_error) > limit) {
    fault << name << " is off by " << std::sqrt(squared_error) << " in " << norm << ", above " << limit << "; ";
  }
  return fault.str();
}

std::string compare(const char* name, const device_tensor& got, const expected& exact, tolerance allowed) {
  if (got.data() == nullptr) return {};
  if (!got.surroundings_intact()) return std::string("bytes around ") + name + " were written; ";
  return compare(name, got.element(), got.read(), exact, allowed);
}

} // namespace support
