// From the C structs to the norm calls.
#pragma once

#include "conversions.hpp"

#include <cstring>

namespace normshift_c {

class norm_calls {
public:
  norm_calls(const normshift_norm& given, const normshift_norm_extras& extras)
      : given_(given), extras_(extras), config_(config_of(given.dtype, given.activation, extras.negative_slope)),
        workspace_{given.workspace, given.workspace_bytes}, stream_(static_cast<cudaStream_t>(given.stream)) {
    config_.float_parameters = given.float_parameters != 0;
    config_.tunes = extras.tune != 0;
    if (extras.constant_shapes != 0) config_.specialisation = jit::specialisation::constant_shapes;
  }

  ns::status run(int call) {
    const ns::status result = run_unreported(call);
    if (extras_.report == nullptr) return result;
    *extras_.report = {
        static_cast<int32_t>(report_.schedule), report_.tuned ? 1 : 0, report_.variants, report_.workspace_bytes, {}};
    std::memcpy(extras_.report->text, report_.text, sizeof extras_.report->text);
    return result;
  }

private:
  ns::status run_unreported(int call) {
    const auto whole = [&](const auto& args) { return jit::run(args, config_, workspace_, stream_); };
    const auto reduce = [&](const auto& args, void* totals) {
      return jit::reduce(args, totals, config_, workspace_, stream_);
    };
    const auto apply_sums = [&](const auto& args) {
      return jit::apply(args, {given_.sums, extras_.sum_parts == 0 ? 1 : extras_.sum_parts, merged()}, config_,
                        workspace_, stream_);
    };
    switch (call) {
    case NORMSHIFT_GROUP_NORM_FORWARD: return whole(group_forward());
    case NORMSHIFT_GROUP_NORM_BACKWARD: return whole(group_backward());
    case NORMSHIFT_GROUP_NORM_MOMENTS: return reduce(group_forward(), given_.moments);
    case NORMSHIFT_GROUP_NORM_MERGE: return merge(group_forward());
    case NORMSHIFT_GROUP_NORM_APPLY: return jit::apply(group_forward(), config_, stream_);
    case NORMSHIFT_GROUP_NORM_BACKWARD_REDUCE: return reduce(group_backward(), given_.sums);
    case NORMSHIFT_GROUP_NORM_BACKWARD_APPLY: return apply_sums(group_backward());
    case NORMSHIFT_BATCH_NORM_FORWARD: return whole(batch_forward());
    case NORMSHIFT_BATCH_NORM_BACKWARD: return whole(batch_backward());
    case NORMSHIFT_BATCH_NORM_MOMENTS: return reduce(batch_forward(), given_.moments);
    case NORMSHIFT_BATCH_NORM_MERGE: return merge(batch_forward());
    case NORMSHIFT_BATCH_NORM_APPLY: return jit::apply(batch_forward(), config_, stream_);
    case NORMSHIFT_BATCH_NORM_BACKWARD_REDUCE: return reduce(batch_backward(), given_.sums);
    case NORMSHIFT_BATCH_NORM_BACKWARD_APPLY: return apply_sums(batch_backward());
    case NORMSHIFT_BATCH_NORM_INFERENCE: return whole(forward<ns::batch_norm_inference_args<void>>());
    case NORMSHIFT_VARIANCE_FROM_RSTD:
      return extras_.prepare_only != 0 ? ns::status{ns::status_code::unsupported, "this call cannot be prepared"}
                                       : jit::variance_from_rstd(given_.rstd, given_.running_var, given_.x.sizes[1],
                                                                 given_.epsilon, {config_.element}, stream_);
    default: return {ns::status_code::invalid_argument, "call is not one of its named values"};
    }
  }

  template <class Forward>
  ns::status merge(const Forward& part) const {
    auto args = ns::make_merge_args(part, given_.moments, to_int(given_.parts));
    if (std::is_same_v<Forward, ns::group_norm_forward_args<void>> && args.statistics < 0)
      return {ns::status_code::invalid_argument,
              "groups must be at least 1, x well formed, and sample_axes among its spatial axes"};
    args.merged = merged();
    return jit::merge_moments(args, {config_.element}, stream_);
  }

  [[nodiscard]] void* merged() const { return extras_.merged != nullptr ? extras_.merged : given_.moments; }
  static ns::variance_kind kind(bool unbiased) {
    return unbiased ? ns::variance_kind::unbiased : ns::variance_kind::population;
  }
  ns::variance_kind group_variance() const { return kind(extras_.unbiased_variance != 0); }
  ns::variance_kind running_variance() const { return kind(extras_.population_running_variance == 0); }

  template <class Element>
  static ns::sample_channel_view<Element> matrix(const normshift_matrix& given) {
    return {given.data, given.row_stride};
  }

  template <class Args>
  Args common(bool has_residual) {
    Args args;
    args.x = upsampled_view(given_.x, extras_.x_upsampling);
    args.gamma = given_.gamma;
    args.beta = given_.beta;
    args.mean = given_.mean;
    args.rstd = given_.rstd;
    args.residual = upsampled_view(given_.residual, extras_.residual_upsampling);
    args.relu_mask = static_cast<uint8_t*>(extras_.relu_mask);
    std::copy(std::begin(extras_.pad_before), std::end(extras_.pad_before), args.padding.before);
    std::copy(std::begin(extras_.pad_after), std::end(extras_.pad_after), args.padding.after);
    args.padding.mode = static_cast<ns::padding_mode>(extras_.padding_mode);
    args.scale_map = upsampled_view(extras_.scale_map, extras_.scale_map_upsampling);
    args.shift_map = upsampled_view(extras_.shift_map, extras_.shift_map_upsampling);
    args.scale_map_plus_one = extras_.scale_map_plus_one != 0;
    if (has_residual)
      args.residual_mode = extras_.residual_after_activation != 0 ? ns::residual_mode::after_activation
                                                                  : ns::residual_mode::before_activation;
    args.options = {static_cast<ns::schedule>(extras_.schedule),
                    extras_.forbid_grid_barrier == 0,
                    extras_.reserved_sms,
                    extras_.plan_variant,
                    extras_.report != nullptr ? &report_ : nullptr,
                    extras_.batch_invariant != 0,
                    extras_.prepare_only != 0};
    return args;
  }

  template <class Args>
  Args forward() {
    auto args = common<Args>(given_.residual.rank != 0);
    (extras_.y_format == NORMSHIFT_AS_X ? args.y : args.converted_y.view) = view_of<void>(given_.y);
    args.converted_y.format = format_of(extras_.y_format);
    if (extras_.y_scale != nullptr) args.converted_y.scale = static_cast<float>(*extras_.y_scale);
    args.converted_y.device_scale = extras_.y_device_scale;
    args.converted_y.amax = extras_.amax;
    args.plane_mean = matrix<void>(extras_.plane_mean);
    args.epsilon = given_.epsilon;
    args.running_mean = given_.running_mean;
    args.running_var = given_.running_var;
    return args;
  }

  template <class Args>
  Args backward() {
    auto args = common<Args>(given_.residual.rank != 0 || given_.dresidual.data != nullptr);
    (extras_.dy_format == NORMSHIFT_AS_X ? args.dy : args.converted_dy.view) = view_of<const void>(given_.dy);
    args.converted_dy.format = format_of(extras_.dy_format);
    args.dy2 = view_of<const void>(extras_.dy2);
    args.dx = view_of<void>(given_.dx);
    args.dresidual = view_of<void>(given_.dresidual);
    args.dscale_map = view_of<void>(extras_.dscale_map);
    args.dshift_map = view_of<void>(extras_.dshift_map);
    args.dgamma = given_.dgamma;
    args.dbeta = given_.dbeta;
    args.frozen_statistics = given_.frozen_statistics != 0;
    args.accumulate = extras_.accumulate != 0;
    if (extras_.gradient_scale != nullptr) args.gradient_scale = *extras_.gradient_scale;
    return args;
  }

  template <class Args>
  Args with_groups(Args args) const {
    args.groups = given_.groups;
    args.normalise = extras_.no_norm == 0;
    args.x2 = view_of<const void>(extras_.x2);
    args.variance = group_variance();
    args.sample_axes = extras_.sample_axes;
    args.subtract_mean = extras_.keep_mean == 0;
    if (extras_.least_length != 0) args.epsilon_mode = ns::epsilon_mode::least_length;
    args.bias = matrix<const void>(extras_.bias);
    args.scale = matrix<const void>(extras_.scale);
    args.shift = matrix<const void>(extras_.shift);
    return args;
  }

  ns::group_norm_forward_args<void> group_forward() {
    auto args = with_groups(forward<ns::group_norm_forward_args<void>>());
    args.momentum = given_.momentum;
    args.frozen_statistics = extras_.frozen_forward != 0;
    args.skip = upsampled_view(extras_.skip, extras_.skip_upsampling);
    args.sum = view_of<void>(extras_.sum);
    args.cache = view_of<const void>(extras_.cache);
    args.next_cache = view_of<void>(extras_.next_cache);
    return args;
  }

  ns::group_norm_backward_args<void> group_backward() {
    auto args = with_groups(backward<ns::group_norm_backward_args<void>>());
    args.dbias = matrix<void>(extras_.dbias);
    args.dscale = matrix<void>(extras_.dscale);
    args.dshift = matrix<void>(extras_.dshift);
    args.dsum = view_of<const void>(extras_.dsum);
    args.dx2 = view_of<void>(extras_.dx2);
    args.cached_frames = ns::detail::frames_of(view_of<void>(extras_.cache));
    args.epsilon = given_.epsilon;
    return args;
  }

  ns::batch_norm_forward_args<void> batch_forward() {
    auto args = forward<ns::batch_norm_forward_args<void>>();
    args.momentum = given_.momentum;
    args.running_variance = running_variance();
    return args;
  }

  ns::batch_norm_backward_args<void> batch_backward() { return backward<ns::batch_norm_backward_args<void>>(); }

  const normshift_norm& given_;
  const normshift_norm_extras& extras_;
  jit::config config_;
  ns::workspace workspace_;
  cudaStream_t stream_;
  ns::plan_report report_;
};

} // namespace normshift_c
