// The accuracy contract, as a check.
#pragma once

#include "device_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <string>

namespace support {

/// Exact results, and how large the terms were that went into them.
class expected {
public:
  expected() = default;
  explicit expected(std::size_t count) : sums_(count) {}

  void add(std::size_t index, double term, double magnitude) {
    sums_[index] += term;
    if (std::isfinite(magnitude)) squared_terms_ += magnitude * magnitude;
  }
  void add(std::size_t index, double term) { add(index, term, term); }

  /// The elements at these indices, and 0 for a negative one.
  [[nodiscard]] expected gather(const std::vector<int64_t>& indices) const {
    expected gathered = *this;
    gathered.sums_.clear();
    for (const int64_t i : indices) gathered.sums_.push_back(i < 0 ? 0 : sums_[static_cast<std::size_t>(i)]);
    return gathered;
  }

  /// Followed by values that are exact.
  [[nodiscard]] expected joined_with(const values& more) const {
    expected joined = *this;
    joined.sums_.insert(joined.sums_.end(), more.begin(), more.end());
    return joined;
  }

  /// Times a factor, and no larger than `limit` either way.
  [[nodiscard]] expected scaled(double factor, long double limit) const {
    expected all = *this;
    for (long double& sum : all.sums_) sum = std::clamp(sum * factor, -limit, limit);
    all.squared_terms_ *= factor * factor;
    return all;
  }

  double operator[](std::size_t index) const { return static_cast<double>(sums_[index]); }
  [[nodiscard]] std::size_t size() const { return sums_.size(); }
  [[nodiscard]] values all() const { return {sums_.begin(), sums_.end()}; }
  [[nodiscard]] double term_norm() const { return std::sqrt(squared_terms_); }

private:
  std::vector<long double> sums_;
  double squared_terms_ = 0;
};

/// The relative L2 error that a result may have before it is rounded to its type.
struct tolerance {
  double relative = 0;
  /// Relative to the terms, where those are larger than the result. For sums and for tiny tensors, which can cancel to
  /// nothing, so that no method in finite precision has a small error relative to them.
  bool allows_cancellation = false;
};

/// 1e-6 forward and 1e-5 backward, or 1e-12 for `double`, times 1 + |mean| / deviation.
double contract_error(dtype element, bool backward, double condition);

/// Empty if `got` is within the tolerance, or for a 16-bit type within 1.5 times the error of rounding the exact
/// result. Where the exact result is NaN, and only there, `got` must not be finite.
std::string compare(const char* name, dtype type, const values& got, const expected& exact, tolerance allowed);

/// The same for a tensor that was wanted, whose guard bands must also be intact.
std::string compare(const char* name, const device_tensor& got, const expected& exact, tolerance allowed);

} // namespace support
