// Arguments of the batch norm calls, and their workspace sizes. Needs no CUDA.
#pragma once

#include "detail/core/derived_args.hpp"
#include "detail/core/workspace_bound.hpp"
#include "norm_types.hpp"
#include "options.hpp"

#include <cstdint>

NORMSHIFT_BEGIN_NAMESPACE

/// Training: y = act((x - mean) * rstd * gamma + beta), with the batch's own mean and population variance for each
/// channel. Only `x` is required.
template <class T, class Parameter = T>
struct batch_norm_forward_args {
  tensor_view<const T> x = {};
  tensor_view<T> y = {}; ///< May be the same view as `x` or `residual`.
  double epsilon = 1e-5;
  const Parameter* gamma = nullptr;       ///< [C]
  const Parameter* beta = nullptr;        ///< [C]
  statistic_t<T>* mean = nullptr;         ///< [C], saved for backward.
  statistic_t<T>* rstd = nullptr;         ///< [C], 1 / sqrt(variance + epsilon).
  statistic_t<T>* running_mean = nullptr; ///< [C], updated in place. An empty batch leaves it alone.
  statistic_t<T>* running_var = nullptr;  ///< [C], likewise.
  double momentum = 0.1;                  ///< The weight of the new batch.
  NORMSHIFT_NAMESPACE::options options = {};

  variance_kind running_variance = variance_kind::unbiased; ///< As PyTorch and cuDNN. ONNX has `population`.

  tensor_view<const T> residual = {};
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  std::uint8_t* relu_mask = nullptr; ///< `relu_mask_bytes(args)` bytes that stand in for `residual` in backward.

  // This needs the tag `with_fusions`, from <normshift/fusions.cuh>.
  NORMSHIFT_NAMESPACE::padding padding = {};

  // These need the tag `only`, from <normshift/stages.cuh>.
  tensor_view<const T> scale_map = {}; ///< z * scale_map + shift_map comes before the residual.
  tensor_view<const T> shift_map = {};
  bool scale_map_plus_one = false;
  converted_output converted_y = {};      ///< In place of `y`.
  sample_channel_view<T> plane_mean = {}; ///< Receives the mean of y over each plane.
};

/// Inference: the same formula with the running statistics, in one pass.
template <class T, class Parameter = T>
struct batch_norm_inference_args {
  tensor_view<const T> x = {};
  tensor_view<T> y = {};
  double epsilon = 1e-5;
  const Parameter* gamma = nullptr;
  const Parameter* beta = nullptr;
  const statistic_t<T>* running_mean = nullptr;
  const statistic_t<T>* running_var = nullptr;
  NORMSHIFT_NAMESPACE::options options = {};

  statistic_t<T>* mean = nullptr; ///< Optional outputs, [C] each, for a backward call with `frozen_statistics`.
  statistic_t<T>* rstd = nullptr;

  tensor_view<const T> residual = {};
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  std::uint8_t* relu_mask = nullptr;

  // This needs the tag `with_fusions`, from <normshift/fusions.cuh>.
  NORMSHIFT_NAMESPACE::padding padding = {};

  // These need the tag `only`, from <normshift/stages.cuh>.
  tensor_view<const T> scale_map = {}; ///< z * scale_map + shift_map comes before the residual.
  tensor_view<const T> shift_map = {};
  bool scale_map_plus_one = false;
  converted_output converted_y = {};      ///< In place of `y`.
  sample_channel_view<T> plane_mean = {}; ///< Receives the mean of y over each plane.
};

/// Gradients of batch norm. Start from `make_backward_args`; every output is optional.
template <class T, class Parameter = T>
struct batch_norm_backward_args {
  tensor_view<const T> x = {};
  tensor_view<const T> dy = {};
  tensor_view<T> dx = {}; ///< May be the same view as `dy`.
  const Parameter* gamma = nullptr;
  const Parameter* beta = nullptr; ///< Needed to recompute the activation's input.
  const statistic_t<T>* mean = nullptr;
  const statistic_t<T>* rstd = nullptr;
  Parameter* dgamma = nullptr;
  Parameter* dbeta = nullptr;
  NORMSHIFT_NAMESPACE::options options = {};

  bool frozen_statistics = false; ///< Treat `mean` and `rstd` as constants: the backward of inference.

  bool accumulate = false;   ///< Add to `dgamma` and `dbeta` rather than overwrite them.
  double gradient_scale = 1; ///< Multiplies what is written or added to `dgamma` and `dbeta`.

  tensor_view<const T> residual = {}; ///< Read if it joins before an activation and there is no `relu_mask`.
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  const std::uint8_t* relu_mask = nullptr; ///< From a forward call whose `x` had the same strides.
  tensor_view<T> dresidual = {};

  // These need the tag `with_fusions`, from <normshift/fusions.cuh>.
  tensor_view<const T> dy2 = {}; ///< dy + dy2 is rounded to `T`, and taken in place of dy.
  NORMSHIFT_NAMESPACE::padding padding = {};

  // These need the tag `only`, from <normshift/stages.cuh>.
  tensor_view<const T> scale_map = {};
  tensor_view<const T> shift_map = {};
  bool scale_map_plus_one = false;
  tensor_view<T> dscale_map = {};
  tensor_view<T> dshift_map = {};
  converted_input converted_dy = {}; ///< In place of `dy`.
};

/// All that backward has to know of a forward call. Add dy, and the gradients that you want. An input that y has
/// replaced is left null.
template <class T, class Parameter>
batch_norm_backward_args<T, Parameter> make_backward_args(const batch_norm_forward_args<T, Parameter>& forward) {
  return detail::shared_with_backward<batch_norm_backward_args<T, Parameter>>(forward);
}

template <class T, class Parameter>
batch_norm_backward_args<T, Parameter> make_backward_args(const batch_norm_inference_args<T, Parameter>& inference) {
  auto backward = detail::shared_with_backward<batch_norm_backward_args<T, Parameter>>(inference);
  backward.frozen_statistics = true;
  return backward;
}

/// The arguments with which `merge_moments` gives split phases the statistics that the fused call would have. `forward`
/// is any one part's. A backward in phases needs `merged` too.
template <class T, class Parameter>
merge_moments_args<statistic_t<T>> make_merge_args(const batch_norm_forward_args<T, Parameter>& forward,
                                                   const detail::record_of<moments, statistic_t<T>>* local, int parts) {
  auto merge = detail::shared_with_merge<statistic_t<T>>(forward, local, parts);
  merge.statistics = forward.x.desc.sizes[1];
  merge.running_variance = forward.running_variance;
  return merge;
}

/// Enough workspace for any device, alignment and options. Reads only the sizes of `x`.
template <class T, class Parameter>
std::size_t workspace_bytes(const batch_norm_forward_args<T, Parameter>& args) {
  return detail::batch_norm_workspace_bound(args.x.desc, sizeof(T));
}

template <class T, class Parameter>
std::size_t workspace_bytes(const batch_norm_backward_args<T, Parameter>& args) {
  return detail::batch_norm_workspace_bound(args.x.desc, sizeof(T));
}

template <class T, class Parameter>
std::size_t workspace_bytes(const batch_norm_inference_args<T, Parameter>& args) {
  return detail::inference_workspace_bound(args, sizeof(T));
}

/// The size of `relu_mask`, which must be aligned to 4 bytes: a byte for every 16 bytes that `x` spans.
template <class T, class Parameter>
std::size_t relu_mask_bytes(const batch_norm_forward_args<T, Parameter>& args) {
  return detail::mask_bytes(args.x.desc, sizeof(T));
}

template <class T, class Parameter>
std::size_t relu_mask_bytes(const batch_norm_inference_args<T, Parameter>& args) {
  return detail::mask_bytes(args.x.desc, sizeof(T));
}

NORMSHIFT_END_NAMESPACE
