// From the C structs to the norm calls.
#pragma once

#include "kernel_table.hpp"

#include <normshift/batch_norm.cuh>
#include <normshift/fusions.cuh>
#include <normshift/group_norm.cuh>

#include <cstring>

namespace normshift_c {

/// A void pointer that converts to whatever it is assigned to, as in C.
struct untyped {
  void* pointer;
  template <class T>
  operator T*() const {
    return static_cast<T*>(pointer);
  }
};

template <class T, class Parameter, class Activation>
class norm_calls {
public:
  norm_calls(const normshift_norm& given, const normshift_norm_extras& extras, const Activation& activation)
      : given_(given), extras_(extras), activation_(activation), workspace_{given.workspace, given.workspace_bytes},
        stream_(static_cast<cudaStream_t>(given.stream)) {}

  ns::status run(int call) {
    const ns::status result = is_statistics_call(call) ? run_on_statistics(call) : run_with_activation(call);
    if (extras_.report == nullptr) return result;
    *extras_.report = {
        static_cast<int32_t>(report_.schedule), report_.tuned ? 1 : 0, report_.variants, report_.workspace_bytes, {}};
    std::memcpy(extras_.report->text, report_.text, sizeof extras_.report->text);
    return result;
  }

private:
  using statistic = ns::statistic_t<T>;
  using tag = ns::with_fusions<>;

  ns::status run_with_activation(int call) {
    const ns::shared_sums<statistic> whole = {untyped{given_.sums}, extras_.sum_parts == 0 ? 1 : extras_.sum_parts,
                                              merged()};
    const untyped sums = {given_.sums};
    switch (call) {
    case NORMSHIFT_GROUP_NORM_FORWARD:
      return ns::group_norm_forward<tag>(group_forward(), activation_, workspace_, stream_);
    case NORMSHIFT_GROUP_NORM_APPLY: return ns::group_norm_apply<tag>(group_forward(), activation_, stream_);
    case NORMSHIFT_GROUP_NORM_BACKWARD:
      return ns::group_norm_backward<tag>(group_backward(), activation_, workspace_, stream_);
    case NORMSHIFT_GROUP_NORM_BACKWARD_REDUCE:
      return ns::group_norm_backward_reduce<tag>(group_backward(), sums, activation_, workspace_, stream_);
    case NORMSHIFT_GROUP_NORM_BACKWARD_APPLY:
      return ns::group_norm_backward_apply<tag>(group_backward(), whole, activation_, workspace_, stream_);
    case NORMSHIFT_BATCH_NORM_FORWARD:
      return ns::batch_norm_forward<tag>(batch_forward(), activation_, workspace_, stream_);
    case NORMSHIFT_BATCH_NORM_APPLY: return ns::batch_norm_apply<tag>(batch_forward(), activation_, stream_);
    case NORMSHIFT_BATCH_NORM_BACKWARD:
      return ns::batch_norm_backward<tag>(batch_backward(), activation_, workspace_, stream_);
    case NORMSHIFT_BATCH_NORM_BACKWARD_REDUCE:
      return ns::batch_norm_backward_reduce<tag>(batch_backward(), sums, activation_, workspace_, stream_);
    case NORMSHIFT_BATCH_NORM_BACKWARD_APPLY:
      return ns::batch_norm_backward_apply<tag>(batch_backward(), whole, activation_, workspace_, stream_);
    case NORMSHIFT_BATCH_NORM_INFERENCE:
      return ns::batch_norm_inference<tag>(forward<ns::batch_norm_inference_args<T, Parameter>>(), activation_,
                                           stream_);
    default: return {ns::status_code::invalid_argument, "call is not one of its named values"};
    }
  }

  ns::status run_on_statistics([[maybe_unused]] int call) {
    if constexpr (std::is_same_v<Activation, ns::identity>) {
      const untyped local = {given_.moments};
      if (call == NORMSHIFT_GROUP_NORM_MOMENTS)
        return ns::group_norm_moments<tag>(group_forward(), local, workspace_, stream_);
      if (call == NORMSHIFT_BATCH_NORM_MOMENTS)
        return ns::batch_norm_moments<tag>(batch_forward(), local, workspace_, stream_);
      if (call != NORMSHIFT_VARIANCE_FROM_RSTD) return merge(call == NORMSHIFT_GROUP_NORM_MERGE);
      return ns::variance_from_rstd<statistic>(untyped{given_.rstd}, untyped{given_.running_var}, given_.x.sizes[1],
                                               given_.epsilon, stream_);
    } else {
      return {ns::status_code::unsupported, "only the identity's kernels have this call"};
    }
  }

  ns::status merge(bool group) {
    const untyped local = {given_.moments};
    auto args = group ? ns::make_merge_args(group_forward(), local, to_int(given_.parts))
                      : ns::make_merge_args(batch_forward(), local, to_int(given_.parts));
    if (group && args.statistics < 0)
      return {ns::status_code::invalid_argument,
              "groups must be at least 1, x well formed, and sample_axes among its spatial axes"};
    args.merged = merged();
    return ns::merge_moments(args, stream_);
  }

  untyped merged() const { return {extras_.merged != nullptr ? extras_.merged : given_.moments}; }
  static ns::variance_kind kind(bool unbiased) {
    return unbiased ? ns::variance_kind::unbiased : ns::variance_kind::population;
  }
  ns::variance_kind group_variance() const { return kind(extras_.unbiased_variance != 0); }
  ns::variance_kind running_variance() const { return kind(extras_.population_running_variance == 0); }

  template <class Element>
  static ns::sample_channel_view<Element> matrix(const normshift_matrix& given) {
    return {untyped{given.data}, given.row_stride};
  }

  template <class Args>
  Args common(bool has_residual) {
    Args args;
    args.x = view_of<const T>(given_.x);
    args.gamma = untyped{given_.gamma};
    args.beta = untyped{given_.beta};
    args.mean = untyped{given_.mean};
    args.rstd = untyped{given_.rstd};
    args.residual = view_of<const T>(given_.residual);
    args.relu_mask = untyped{extras_.relu_mask};
    std::copy(std::begin(extras_.pad_before), std::end(extras_.pad_before), args.padding.before);
    std::copy(std::begin(extras_.pad_after), std::end(extras_.pad_after), args.padding.after);
    args.padding.mode = static_cast<ns::padding_mode>(extras_.padding_mode);
    if (has_residual)
      args.residual_mode = extras_.residual_after_activation != 0 ? ns::residual_mode::after_activation
                                                                  : ns::residual_mode::before_activation;
    args.options = {static_cast<ns::schedule>(extras_.schedule),
                    extras_.forbid_grid_barrier == 0,
                    extras_.reserved_sms,
                    extras_.plan_variant,
                    extras_.report != nullptr ? &report_ : nullptr,
                    extras_.batch_invariant != 0};
    return args;
  }

  template <class Args>
  Args forward() {
    auto args = common<Args>(given_.residual.rank != 0);
    args.y = view_of<T>(given_.y);
    args.epsilon = given_.epsilon;
    args.running_mean = untyped{given_.running_mean};
    args.running_var = untyped{given_.running_var};
    return args;
  }

  template <class Args>
  Args backward() {
    auto args = common<Args>(given_.residual.rank != 0 || given_.dresidual.data != nullptr);
    args.dy = view_of<const T>(given_.dy);
    args.dy2 = view_of<const T>(extras_.dy2);
    args.dx = view_of<T>(given_.dx);
    args.dresidual = view_of<T>(given_.dresidual);
    args.dgamma = untyped{given_.dgamma};
    args.dbeta = untyped{given_.dbeta};
    args.frozen_statistics = given_.frozen_statistics != 0;
    args.accumulate = extras_.accumulate != 0;
    if (extras_.gradient_scale != nullptr) args.gradient_scale = *extras_.gradient_scale;
    return args;
  }

  template <class Args>
  Args with_groups(Args args) const {
    args.groups = given_.groups;
    args.variance = group_variance();
    args.sample_axes = extras_.sample_axes;
    args.subtract_mean = extras_.keep_mean == 0;
    if (extras_.least_length != 0) args.epsilon_mode = ns::epsilon_mode::least_length;
    args.bias = matrix<const T>(extras_.bias);
    args.scale = matrix<const T>(extras_.scale);
    args.shift = matrix<const T>(extras_.shift);
    return args;
  }

  auto group_forward() {
    auto args = with_groups(forward<ns::group_norm_forward_args<T, Parameter>>());
    args.momentum = given_.momentum;
    args.frozen_statistics = extras_.frozen_forward != 0;
    args.skip = view_of<const T>(extras_.skip);
    args.sum = view_of<T>(extras_.sum);
    return args;
  }

  auto group_backward() {
    auto args = with_groups(backward<ns::group_norm_backward_args<T, Parameter>>());
    args.dbias = matrix<T>(extras_.dbias);
    args.dscale = matrix<T>(extras_.dscale);
    args.dshift = matrix<T>(extras_.dshift);
    args.dsum = view_of<const T>(extras_.dsum);
    args.epsilon = given_.epsilon;
    return args;
  }

  auto batch_forward() {
    auto args = forward<ns::batch_norm_forward_args<T, Parameter>>();
    args.momentum = given_.momentum;
    args.running_variance = running_variance();
    return args;
  }

  auto batch_backward() { return backward<ns::batch_norm_backward_args<T, Parameter>>(); }

  const normshift_norm& given_;
  const normshift_norm_extras& extras_;
  Activation activation_;
  ns::workspace workspace_;
  cudaStream_t stream_;
  ns::plan_report report_;
};

} // namespace normshift_c
