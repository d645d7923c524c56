// Arguments of the group norm calls, and their workspace sizes. Needs no CUDA.
#pragma once

#include "detail/core/derived_args.hpp"
#include "detail/core/workspace_bound.hpp"
#include "norm_types.hpp"
#include "options.hpp"

#include <cstdint>

NORMSHIFT_BEGIN_NAMESPACE

/// y = act(((x + bias - mean) * rstd * gamma + beta) * (1 + scale) + shift), with one mean and rstd for each group of
/// channels in each sample. Only `x` and `groups` are required.
template <class T, class Parameter = T>
struct group_norm_forward_args {
  tensor_view<const T> x = {};
  tensor_view<T> y = {}; ///< May be the same view as `x` or `residual`.
  std::int64_t groups = 0;
  double epsilon = 1e-5;
  const Parameter* gamma = nullptr; ///< [C]
  const Parameter* beta = nullptr;  ///< [C]
  statistic_t<T>* mean = nullptr;   ///< [N, G], saved for backward.
  statistic_t<T>* rstd = nullptr;   ///< [N, G], 1 / sqrt(variance + epsilon).
  NORMSHIFT_NAMESPACE::options options = {};

  variance_kind variance = variance_kind::population;

  tensor_view<const T> residual = {};
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  std::uint8_t* relu_mask = nullptr; ///< `relu_mask_bytes(args)` bytes that stand in for `residual` in backward.

  sample_channel_view<const T> bias = {};
  sample_channel_view<const T> scale = {};
  sample_channel_view<const T> shift = {};

  /// Moving statistics, [N, G] each. When given, they take in the new batch and then normalise it.
  statistic_t<T>* running_mean = nullptr;
  statistic_t<T>* running_var = nullptr;
  double momentum = 0.1;          ///< The weight of the new batch.
  bool frozen_statistics = false; ///< Normalise with the moving statistics as they are: evaluation mode.

  // These need the tag `with_fusions`, from <normshift/fusions.cuh>.
  tensor_view<const T> skip = {}; ///< x + skip + bias is rounded to `T`, and normalised in place of x.
  tensor_view<T> sum = {};        ///< Receives that. Backward takes it as its x.
  NORMSHIFT_NAMESPACE::padding padding = {};
  int sample_axes = 0;       ///< This many leading spatial axes count as samples too, here and in every [N, ...] above.
  bool subtract_mean = true; ///< False for RMS norm.
  NORMSHIFT_NAMESPACE::epsilon_mode epsilon_mode = epsilon_mode::added_to_variance;
  tensor_view<const T> cache = {}; ///< Frames that go just before y's, in place of as many of its border.
  tensor_view<T> next_cache = {};  ///< Receives the frames that end with y's last, without the other axes' border.

  // These need the tag `only`, from <normshift/stages.cuh>.
  tensor_view<const T> x2 = {};        ///< More channels, after those of x. All else has the channels of both.
  tensor_view<const T> scale_map = {}; ///< z * scale_map + shift_map comes before the residual.
  tensor_view<const T> shift_map = {};
  bool scale_map_plus_one = false;
  converted_output converted_y = {};      ///< In place of `y`.
  sample_channel_view<T> plane_mean = {}; ///< Receives the mean of y over each plane.

  bool normalise = true; ///< If false, all else is done with a mean of 0 and an rstd of 1, and `groups` is not read.
};

/// Gradients of group norm. Start from `make_backward_args`; every output is optional.
template <class T, class Parameter = T>
struct group_norm_backward_args {
  tensor_view<const T> x = {};
  tensor_view<const T> dy = {};
  tensor_view<T> dx = {}; ///< May be the same view as `dy`.
  std::int64_t groups = 0;
  const Parameter* gamma = nullptr;
  const Parameter* beta = nullptr; ///< Needed to recompute the activation's input.
  const statistic_t<T>* mean = nullptr;
  const statistic_t<T>* rstd = nullptr;
  Parameter* dgamma = nullptr;
  Parameter* dbeta = nullptr;
  NORMSHIFT_NAMESPACE::options options = {};

  variance_kind variance = variance_kind::population;
  bool frozen_statistics = false; ///< Treat `mean` and `rstd` as constants, as moving statistics are.

  bool accumulate = false;   ///< Add to `dgamma` and `dbeta` rather than overwrite them.
  double gradient_scale = 1; ///< Multiplies what is written or added to `dgamma` and `dbeta`.

  tensor_view<const T> residual = {}; ///< Read if it joins before an activation and there is no `relu_mask`.
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  const std::uint8_t* relu_mask = nullptr; ///< From a forward call whose `x` had the same strides.
  tensor_view<T> dresidual = {};

  sample_channel_view<const T> bias = {};
  sample_channel_view<const T> scale = {};
  sample_channel_view<const T> shift = {};
  sample_channel_view<T> dbias = {};
  sample_channel_view<T> dscale = {};
  sample_channel_view<T> dshift = {};

  // These need the tag `with_fusions`, from <normshift/fusions.cuh>.
  tensor_view<const T> dy2 = {};  ///< dy + dy2 is rounded to `T`, and taken in place of dy.
  tensor_view<const T> dsum = {}; ///< The gradient of forward's `sum`. It is added to dx, and so to dbias.
  NORMSHIFT_NAMESPACE::padding padding = {};
  int sample_axes = 0;
  bool subtract_mean = true; ///< If false, `mean` is not read.
  NORMSHIFT_NAMESPACE::epsilon_mode epsilon_mode = epsilon_mode::added_to_variance;
  double epsilon = 1e-5;          ///< Read only with `least_length`.
  std::int64_t cached_frames = 0; ///< Those of forward's `cache`.

  // These need the tag `only`, from <normshift/stages.cuh>.
  tensor_view<const T> x2 = {};
  tensor_view<T> dx2 = {}; ///< Takes the channels after those of dx.
  tensor_view<const T> scale_map = {};
  tensor_view<const T> shift_map = {};
  bool scale_map_plus_one = false;
  tensor_view<T> dscale_map = {};
  tensor_view<T> dshift_map = {};
  converted_input converted_dy = {}; ///< In place of `dy`.

  bool normalise = true;
};

/// All that backward has to know of a forward call. Add dy, and the gradients that you want. An input that y has
/// replaced is left null, and so is x after a skip whose sum was not kept.
template <class T, class Parameter>
group_norm_backward_args<T, Parameter> make_backward_args(const group_norm_forward_args<T, Parameter>& forward) {
  auto backward = detail::shared_with_backward<group_norm_backward_args<T, Parameter>>(forward);
  if (forward.sum.data != nullptr) {
    backward.x = {forward.sum.data, forward.sum.desc};
  } else if (forward.skip.data != nullptr) {
    backward.x.data = nullptr;
  } else {
    backward.bias = forward.bias; // A sum has it already.
    backward.x2 = forward.x2;
  }
  backward.cached_frames = detail::frames_of(forward.cache);
  backward.groups = forward.groups;
  backward.variance = forward.variance;
  backward.frozen_statistics = forward.running_mean != nullptr;
  backward.scale = forward.scale;
  backward.shift = forward.shift;
  backward.sample_axes = forward.sample_axes;
  backward.subtract_mean = forward.subtract_mean;
  backward.epsilon_mode = forward.epsilon_mode;
  backward.epsilon = forward.epsilon;
  backward.normalise = forward.normalise;
  return backward;
}

/// The arguments with which `merge_moments` gives split phases the statistics that the fused call would have. `forward`
/// is any one part's. A backward in phases needs `merged` too.
template <class T, class Parameter>
merge_moments_args<statistic_t<T>> make_merge_args(const group_norm_forward_args<T, Parameter>& forward,
                                                   const detail::record_of<moments, statistic_t<T>>* local, int parts) {
  auto merge = detail::shared_with_merge<statistic_t<T>>(forward, local, parts);
  merge.statistics = detail::group_statistics(forward.x.desc, forward.sample_axes, forward.groups);
  merge.variance = merge.running_variance = forward.variance;
  merge.moving_statistics = forward.running_mean != nullptr || forward.running_var != nullptr;
  merge.frozen_statistics = forward.frozen_statistics;
  return merge;
}

/// Enough workspace for any device, alignment and options. Reads only `groups`, `sample_axes`, `normalise`, and the
/// sizes of x and `x2`.
template <class T, class Parameter>
std::size_t workspace_bytes(const group_norm_forward_args<T, Parameter>& args) {
  return detail::group_norm_workspace_bound(detail::joined_desc(args), args.sample_axes, detail::groups_of(args),
                                            sizeof(T),
                                            /*backward=*/false);
}

template <class T, class Parameter>
std::size_t workspace_bytes(const group_norm_backward_args<T, Parameter>& args) {
  return detail::group_norm_workspace_bound(detail::joined_desc(args), args.sample_axes, detail::groups_of(args),
                                            sizeof(T),
                                            /*backward=*/true);
}

/// The size of `relu_mask`, which must be aligned to 4 bytes: a byte for every 16 bytes that `x` spans.
template <class T, class Parameter>
std::size_t relu_mask_bytes(const group_norm_forward_args<T, Parameter>& args) {
  return detail::mask_bytes(args.x.desc, sizeof(T));
}

NORMSHIFT_END_NAMESPACE
