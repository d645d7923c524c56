// Seeded choices for property tests.
#pragma once

#include "device_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <sstream>

namespace support {

class chooser {
public:
  explicit chooser(std::uint64_t seed) : random_(seed) {}

  std::mt19937_64& engine() { return random_; }
  bool one_in(int times) { return between(1, times) == 1; }
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % static_cast<std::uint64_t>(high - low + 1));
  }

  /// From 1 to `high`, with each order of magnitude as likely as any other.
  int64_t up_to(int64_t high) {
    const double exponent = std::uniform_real_distribution<double>(0, std::log(static_cast<double>(high) + 1))(random_);
    return std::clamp<int64_t>(static_cast<int64_t>(std::exp(exponent)), 1, std::max<int64_t>(high, 1));
  }

  template <class Value>
  Value among(std::initializer_list<Value> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }

  values normals(int64_t count) {
    values samples(static_cast<std::size_t>(count));
    std::normal_distribution<double> normal;
    for (double& sample : samples) sample = normal(random_);
    return samples;
  }

  /// Placements that mostly reach a tuned path: one layout for all tensors of a case, now and then as a view.
  placement placement_for(const shape& sizes, int family) {
    if (family == 0) return random_placement(sizes, random_);
    shape padding(sizes.size(), 0);
    if (one_in(5)) padding[1] = 8;
    if (one_in(20)) padding.back() = 8;
    for (std::size_t axis = 2; axis < sizes.size(); ++axis) padding[axis] += one_in(12) ? 2 : 0;
    return family % 2 == 0 ? channels_first(sizes, padding) : channels_last(sizes, padding);
  }

private:
  std::mt19937_64 random_;
};

inline std::string to_text(const shape& numbers) {
  std::ostringstream text;
  for (const int64_t number : numbers) text << (text.tellp() > 0 ? "," : "") << number;
  return "(" + text.str() + ")";
}

} // namespace support
