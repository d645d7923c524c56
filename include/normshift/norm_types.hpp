// Types that group norm and batch norm share.
#pragma once

#include "tensor.hpp"

NORMSHIFT_BEGIN_NAMESPACE

/// The type of statistics, and of all arithmetic: `double` for `double` elements, otherwise `float`. Arguments
/// whose element type is a run-time value have `void` for both.
template <class T>
using statistic_t = std::conditional_t<std::is_same_v<T, double> || std::is_same_v<T, void>, T, float>;

namespace detail {
template <template <class> class Record, class Statistic>
using record_of = std::conditional_t<std::is_same_v<Statistic, void>, void, Record<Statistic>>;
} // namespace detail

/// Where a residual tensor joins, with z the normalised, scaled and shifted input.
enum class residual_mode {
  none,
  before_activation, ///< y = act(z + residual), as in ResNet.
  after_activation,  ///< y = act(z) + residual, as in ShiftResNet.
};

/// The divisor of a variance over M elements.
enum class variance_kind {
  population, ///< M
  unbiased,   ///< M - 1. The variance of one element counts as 0.
};

/// How epsilon keeps rstd finite.
enum class epsilon_mode {
  added_to_variance, ///< rstd = 1 / sqrt(variance + epsilon)
  least_length,      ///< rstd = sqrt(M) / max(length, epsilon), for a vector of M elements, as in `F.normalize`.
};

enum class padding_mode {
  zeros,
  replicate, ///< The value at the edge.
  reflect,   ///< The mirror image, without the edge itself. Each width must be below the size of its axis.
};

/// A border around y or dy, whose descriptor then has the padded sizes. Widths are by spatial axis, outermost first.
struct padding {
  std::int64_t before[max_rank - 2] = {};
  std::int64_t after[max_rank - 2] = {};
  padding_mode mode = padding_mode::zeros;
};

/// The FP8 formats saturate: what is too large for them becomes their largest finite value.
enum class number_format { f16, bf16, f32, e4m3, e5m2 };

namespace detail {
constexpr int bytes_of_format(number_format format) {
  return format == number_format::f32 ? 4 : (format < number_format::f32 ? 2 : 1);
}
} // namespace detail

/// y in another format than x: round(y * scale * *device_scale).
struct converted_output {
  tensor_view<void> view = {}; ///< Its strides count its own elements.
  number_format format = number_format::f32;
  float scale = 1;
  const float* device_scale = nullptr;
  float* amax = nullptr; ///< Raised to the largest magnitude of y before its scales. It must not be negative.
};

/// dy in 16 bits, for an x of `float`.
struct converted_input {
  tensor_view<const void> view = {}; ///< Its strides count its own elements.
  number_format format = number_format::bf16;
};

/// An [N, C] matrix whose rows may lie apart, such as one half of an [N, 2C] tensor.
template <class T>
struct sample_channel_view {
  T* data = nullptr;
  std::int64_t row_stride = 0; ///< In elements. An input may have 0, which gives every sample the same row.
};

/// What is known about a set of elements, in a form that merges without cancellation. Three plain numbers.
template <class Statistic>
struct moments {
  Statistic count;
  Statistic mean;
  Statistic m2; ///< The sum of squared deviations from `mean`.
};

/// The two sums that tie together the gradients of elements that share a mean. Those of different parts just add.
template <class Statistic>
struct gradient_sums {
  Statistic plain;   ///< Batch norm: the sum of dz, the gradient ahead of the activation.
  Statistic centred; ///< Batch norm: the sum of dz * (x - mean). Group norm may weigh both by channel.
};

/// What `*_backward_apply` needs to know about the whole of which its tensor is a part. All in device memory.
template <class Statistic>
struct shared_sums {
  const detail::record_of<gradient_sums, Statistic>* sums = nullptr; ///< [parts, statistics], added in that order.
  int parts = 1;                                                     ///< 1 if an all-reduce has added them already.
  const detail::record_of<moments, Statistic>* merged =
      nullptr; ///< [statistics], from `merge_moments`. Supplies the counts.
};

/// Arguments of `merge_moments`, from `make_merge_args`. Every output is optional and holds `statistics` values.
template <class Statistic>
struct merge_moments_args {
  const detail::record_of<moments, Statistic>* local =
      nullptr; ///< [parts, statistics] in device memory. Counts may be 0.
  int parts = 0;
  std::int64_t statistics = 0; ///< N * G for group norm, C for batch norm.
  double epsilon = 1e-5;
  variance_kind variance = variance_kind::population; ///< The variance behind `rstd`.

  detail::record_of<moments, Statistic>* merged = nullptr;
  Statistic* mean = nullptr;
  Statistic* rstd = nullptr;

  Statistic* running_mean = nullptr; ///< Updated in place, unless the merged count is 0.
  Statistic* running_var = nullptr;
  double momentum = 0.1; ///< The weight of the new batch.
  variance_kind running_variance = variance_kind::unbiased;

  bool moving_statistics = false; ///< `mean` and `rstd` follow from the running statistics, once those are updated,
  bool frozen_statistics = false; ///< or from them as they are.

  bool prepare_only = false; ///< As in `options`.
};

NORMSHIFT_END_NAMESPACE
