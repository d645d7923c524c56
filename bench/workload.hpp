// One row of a workloads file.
#pragma once

#include "csv.hpp"
#include <harness/calls.hpp>

#include <string>
#include <vector>

namespace bench {

using std::int64_t;

enum class op {
  group_norm,
  group_norm_bias,      ///< With a bias for each sample and channel.
  group_norm_modulated, ///< With a scale and a shift for each.
  batch_norm,
  batch_norm_inference,
  shift,
  temporal_shift,   ///< `n` counts frames, and `kernel_size` those of one clip.
  group_norm_skip,  ///< Of x + skip + bias[c], which it writes too. Backward adds that sum's gradient to dx.
  group_norm_frame, ///< With statistics for each index of the first spatial axis,
  group_norm_pixel, ///< or for each pixel.
  rms_norm_pixel,   ///< The same, with no mean and no beta.
  batch_norm_dy2,   ///< Backward takes two gradients.
};

/// Where a tensor lies in memory of its own that starts aligned. All in elements.
struct placement {
  ns::tensor_desc desc;
  int64_t offset = 0;
  int64_t room = 0;
};

struct workload {
  std::string line; ///< The row, with its keywords and numbers spelt the one way.
  std::string name;
  std::string model; ///< Whatever that column says.
  bench::op op = op::group_norm;
  harness::dtype element = harness::dtype::f32;
  harness::activation activation = harness::activation::identity;
  placement x, dx;
  placement y;  ///< Of the residual too.
  placement dy; ///< The same, unless it is broadcast.
  int64_t groups = 1;
  bool residual = false;
  int64_t kernel_size = 1;
  int64_t dilation = 1;

  [[nodiscard]] bool is_shift() const { return op == op::shift || op == op::temporal_shift; }
  [[nodiscard]] bool is_batch_norm() const {
    return op == op::batch_norm || op == op::batch_norm_inference || op == op::batch_norm_dy2;
  }
  /// Whether it needs the tag `with_fusions`.
  [[nodiscard]] bool has_fusions() const { return op >= op::group_norm_skip; }
  /// Whether all its tensors are dense, aligned and in one layout.
  [[nodiscard]] bool is_ordinary() const;
  [[nodiscard]] bool has_backward() const { return op != op::batch_norm_inference; }
  [[nodiscard]] bool uses_mask() const { return residual && has_backward() && activation == harness::activation::relu; }
  [[nodiscard]] int sample_axes() const {
    return op == op::group_norm_pixel || op == op::rms_norm_pixel ? x.desc.rank - 2
                                                                  : (op == op::group_norm_frame ? 1 : 0);
  }
  [[nodiscard]] int64_t samples() const { return ns::detail::fold_samples(x.desc, sample_axes()).sizes[0]; }
  [[nodiscard]] int64_t channels() const { return x.desc.sizes[1]; }
  [[nodiscard]] int64_t domains() const { return is_batch_norm() ? channels() : samples() * groups; }
  [[nodiscard]] int64_t elements() const;
  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(elements()) * size_of(element); }
  /// Group norm's parameters have the element type, and batch norm's are float.
  [[nodiscard]] harness::dtype parameter() const { return is_batch_norm() ? statistic_of(element) : element; }
};

/// Throws on a value that it does not know.
std::vector<workload> parse_workloads(const csv_table& table);

/// What one call reads and writes. A pointer that the workload has no use for is null.
struct buffers {
  void *x = nullptr, *y = nullptr, *dy = nullptr, *dx = nullptr, *residual = nullptr, *dresidual = nullptr;
  void *gamma = nullptr, *beta = nullptr, *dgamma = nullptr, *dbeta = nullptr;
  void *mean = nullptr, *rstd = nullptr, *running_mean = nullptr, *running_var = nullptr;
  void *embedding = nullptr, *dembedding = nullptr; ///< [N, 2C]: a bias in the first half, or a scale and a shift.
  void* mask = nullptr;
  void *skip = nullptr, *sum = nullptr, *dsum = nullptr, *dy2 = nullptr;
};

harness::norm_call make_norm_call(const workload& job, const buffers& set, bool backward,
                                  const ns::options& options = {});
harness::shift_call make_shift_call(const workload& job, const buffers& set, bool backward);

} // namespace bench
