// A shift, forward and backward, checked against a plain loop.
#pragma once

#include "device_tensor.hpp"

#include <array>
#include <string>

namespace support {

using spatial_offset = std::array<int64_t, 3>;

struct shift_case {
  shape sizes;
  harness::pattern pattern; ///< A table is drawn from the seed.
  dtype element = dtype::f32;
  harness::activation activation = harness::activation::identity;
  placement x, y; ///< Also those of dx and dy.
  std::uint64_t seed = 1;
  std::optional<int64_t> norm_groups = std::nullopt; ///< Forward applies a norm first. That needs an activation.
  harness::compiling compiling = harness::default_compiling();
};

shift_case random_shift_case(std::uint64_t seed, int64_t max_elements);

class shift_trial {
public:
  explicit shift_trial(shift_case test, cudaStream_t stream = nullptr);

  /// The default is random.
  void load(const values& new_x, const values& new_dy);
  /// Queues forward and then backward, and does nothing else, so that it can be captured.
  ns::status launch() const;
  /// Waits for the stream. Empty if all is as the plain loop says: exactly, unless there is an activation.
  [[nodiscard]] std::string verify() const;

  [[nodiscard]] harness::shift_call forward_call() const;
  [[nodiscard]] harness::shift_call backward_call() const;

  device_tensor x, y, dy, dx;

private:
  [[nodiscard]] spatial_offset offset_of(int64_t channel) const;

  [[nodiscard]] double normalised(double value, int64_t plane) const;

  shift_case test_;
  cudaStream_t stream_;
  std::vector<std::int32_t> table_;
  harness::device_memory device_table_;
  values x_values_, dy_values_;
  std::array<device_tensor, 4> norm_; // Mean, rstd or variance, gamma and beta.
  std::array<values, 4> norm_values_;
};

/// Runs a case. Empty if it passes.
std::string check(const shift_case& test, cudaStream_t stream = nullptr);

} // namespace support
