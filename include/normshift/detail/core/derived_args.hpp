// What both norms carry over from forward's arguments to those of their other calls.
#pragma once

#include "../../norm_types.hpp"
#include "workspace_bound.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// An input that y has replaced is gone. Without its data, backward is refused rather than wrong.
template <class T, class Forward>
tensor_view<const T> unless_replaced(const tensor_view<const T>& input, const Forward& forward) {
  const bool is_replaced = input.data == forward.y.data || input.data == forward.converted_y.view.data;
  return {is_replaced ? nullptr : input.data, input.desc};
}

template <class T>
int64_t frames_of(const tensor_view<T>& cache) {
  return cache.data == nullptr ? 0 : cache.desc.sizes[2];
}

/// The sizes of a group norm's x and x2 together. Unsigned, so that sizes which overflow reach the call's check.
template <class Args>
tensor_desc joined_desc(const Args& args) {
  tensor_desc desc = args.x.desc;
  desc.sizes[1] = static_cast<int64_t>(static_cast<uint64_t>(desc.sizes[1]) + args.x2.desc.sizes[1]);
  return desc;
}

/// Where nothing is normalised, nothing ties one channel to another.
template <class Args>
int64_t groups_of(const Args& args) {
  return args.normalise ? args.groups : std::max<int64_t>(joined_desc(args).sizes[1], 1);
}

template <class Args>
std::size_t inference_workspace_bound(const Args& args, int element_bytes) {
  return args.plane_mean.data == nullptr ? 0 : batch_norm_workspace_bound(args.x.desc, element_bytes);
}

template <class Backward, class Forward>
Backward shared_with_backward(const Forward& forward) {
  Backward backward;
  backward.x = unless_replaced(forward.x, forward);
  backward.gamma = forward.gamma;
  backward.beta = forward.beta;
  backward.mean = forward.mean;
  backward.rstd = forward.rstd;
  backward.options = forward.options;
  backward.residual = unless_replaced(forward.residual, forward);
  backward.residual_mode = forward.residual_mode;
  backward.relu_mask = forward.relu_mask;
  backward.padding = forward.padding;
  backward.scale_map = unless_replaced(forward.scale_map, forward);
  backward.shift_map = unless_replaced(forward.shift_map, forward);
  backward.scale_map_plus_one = forward.scale_map_plus_one;
  return backward;
}

/// N * G, or 0 without channels. -1, which `merge_moments` refuses, for a call that is not valid.
inline int64_t group_statistics(const tensor_desc& x, int sample_axes, int64_t groups) {
  if (sample_axes != 0 && (sample_axes < 0 || sample_axes > x.rank - 2 || element_count(x) < 0)) return -1;
  const int64_t samples = x.sizes[1] == 0 ? 0 : fold_samples(x, sample_axes).sizes[0];
  return samples >= 0 && groups >= 1 && product_fits(samples, groups) ? samples * groups : -1;
}

template <class Statistic, class Forward>
merge_moments_args<Statistic> shared_with_merge(const Forward& forward, const record_of<moments, Statistic>* local,
                                                int parts) {
  merge_moments_args<Statistic> merge;
  merge.local = local;
  merge.parts = parts;
  merge.epsilon = forward.epsilon;
  merge.mean = forward.mean;
  merge.rstd = forward.rstd;
  merge.running_mean = forward.running_mean;
  merge.running_var = forward.running_var;
  merge.momentum = forward.momentum;
  merge.prepare_only = forward.options.prepare_only;
  return merge;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
