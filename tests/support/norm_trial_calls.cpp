// The calls of a `norm_trial`, fused and in split phases.
#include "norm_trial.hpp"

#include <utility>

namespace support {
namespace {

using harness::batch_backward;
using harness::batch_forward;
using harness::batch_inference;
using harness::group_backward;
using harness::group_forward;
using harness::is_backward;
using harness::norm_call;

template <class T>
ns::sample_channel_view<T> matrix(const device_tensor& tensor) {
  return {tensor.data(), tensor.desc().strides[0]};
}

ns::number_format format_of(dtype type) {
  return static_cast<ns::number_format>(static_cast<int>(type) - (type > dtype::f64 ? 1 : 0));
}

/// Narrows every full-size tensor of a call to a stretch of one axis.
norm_call narrowed(norm_call call, int axis, int64_t first, int64_t length) {
  const auto narrow = [&](auto& view) {
    if (view.data == nullptr) return;
    const int64_t bytes =
        length == 0 ? 0 : first * view.desc.strides[axis] * static_cast<int64_t>(size_of(call.element));
    view.data = const_cast<char*>(static_cast<const char*>(view.data)) + bytes;
    view.desc.sizes[axis] = length;
  };
  std::visit(
      [&](auto& args) {
        narrow(args.x);
        narrow(args.residual);
        using args_type = std::decay_t<decltype(args)>;
        if constexpr (std::is_same_v<args_type, group_forward>) {
          narrow(args.skip);
          narrow(args.sum);
        }
        if constexpr (std::is_same_v<args_type, group_backward>) narrow(args.dsum);
        if constexpr (is_backward<args_type>) {
          narrow(args.dy);
          narrow(args.dy2);
          narrow(args.dx);
          narrow(args.dresidual);
        } else {
          narrow(args.y);
        }
      },
      call.args);
  return call;
}

} // namespace

norm_call norm_trial::call_with(const decltype(norm_call::args)& args, bool backward) const {
  norm_call call;
  call.element = test_.element;
  call.float_parameters = test_.float_parameters;
  call.activation = test_.activation;
  call.route = test_.route;
  call.compiling = test_.compiling;
  call.args = args;
  call.workspace = workspaces_.at(backward ? 1 : 0);
  call.stream = stream_;
  return call;
}

template <class Args>
Args norm_trial::forward_args() const {
  const norm_tensors& t = tensors_;
  Args args;
  args.x = t.x.const_view();
  args.y = t.y.view();
  args.epsilon = test_.epsilon;
  args.gamma = t.gamma.data();
  args.beta = t.beta.data();
  args.mean = t.mean.data();
  args.rstd = t.rstd.data();
  args.running_mean = t.running_mean.data();
  args.running_var = t.running_var.data();
  args.options = test_.options;
  args.residual = t.residual.const_view();
  args.residual_mode = test_.residual_mode;
  args.relu_mask = static_cast<std::uint8_t*>(t.mask.data());
  args.padding = test_.padding;
  args.scale_map = t.scale_map.const_view();
  args.shift_map = t.shift_map.const_view();
  args.scale_map_plus_one = test_.scale_map_plus_one;
  args.plane_mean = matrix<void>(t.plane_mean);
  if (test_.y_type) {
    args.converted_y = {std::exchange(args.y, {}), format_of(*test_.y_type), test_.y_scale,
                        static_cast<const float*>(t.y_scale.data()), static_cast<float*>(t.amax.data())};
  }
  if constexpr (!std::is_same_v<Args, batch_inference>) args.momentum = test_.momentum;
  if constexpr (std::is_same_v<Args, batch_forward>) args.running_variance = test_.running_variance;
  if constexpr (std::is_same_v<Args, group_forward>) {
    args.sample_axes = test_.sample_axes;
    args.subtract_mean = test_.subtract_mean;
    args.epsilon_mode = test_.epsilon_mode;
    args.groups = test_.groups;
    args.variance = test_.variance;
    args.bias = matrix<const void>(t.bias);
    args.scale = matrix<const void>(t.scale);
    args.shift = matrix<const void>(t.shift);
    args.frozen_statistics = test_.mode == statistics_mode::running;
    args.normalise = test_.mode != statistics_mode::none;
    args.skip = t.skip.const_view();
    args.sum = t.sum.view();
    args.cache = t.cache.const_view();
    args.next_cache = t.next_cache.view();
    if (test_.x_parts) args.x = t.x_first.const_view();
    args.x2 = t.x_second.const_view();
  }
  return args;
}

template <class Use>
auto norm_trial::with_forward_args(Use use) const {
  if (test_.kind == norm_kind::group) return use(forward_args<group_forward>());
  return test_.mode == statistics_mode::running ? use(forward_args<batch_inference>())
                                                : use(forward_args<batch_forward>());
}

norm_call norm_trial::forward_call() const {
  return with_forward_args([&](auto args) {
    if (test_.in_place) args.x = replacing_x().const_view();
    return call_with(args, false);
  });
}

/// Backward takes the exact statistics and sum in place of those that forward wrote, so that each is judged alone.
norm_call norm_trial::backward_call() const {
  const norm_tensors& t = tensors_;
  return with_forward_args([&](auto forward) {
    constexpr bool is_group = std::is_same_v<decltype(forward), group_forward>;
    forward.mean = t.given_mean.data();
    forward.rstd = t.given_rstd.data();
    if constexpr (is_group) forward.sum = t.given_sum.view();
    auto args = ns::make_backward_args(forward);
    if (test_.is_summed()) args.x = t.given_sum.const_view(); // An empty one has no data to tell it by.
    if (test_.relu_mask) args.residual = {};
    args.dy = (test_.in_place ? t.dx : t.dy).const_view();
    if (test_.dy_type) args.converted_dy = {std::exchange(args.dy, {}), format_of(*test_.dy_type)};
    args.dy2 = t.dy2.const_view();
    args.padding.mode = test_.backward_padding();
    args.dx = (test_.dx_parts ? t.dx_first : t.dx).view();
    args.dscale_map = t.dscale_map.view();
    args.dshift_map = t.dshift_map.view();
    args.dresidual = t.dresidual.view();
    args.dgamma = t.dgamma.data();
    args.dbeta = t.dbeta.data();
    args.accumulate = test_.accumulate;
    args.gradient_scale = test_.gradient_scale;
    if constexpr (is_group) {
      args.dbias = matrix<void>(t.dbias);
      args.dscale = matrix<void>(t.dscale);
      args.dshift = matrix<void>(t.dshift);
      args.dsum = t.dsum.const_view();
      args.dx2 = t.dx_second.view();
      if (test_.is_summed()) args.x2 = {};
    }
    return call_with(args, true);
  });
}

ns::status norm_trial::launch_split() {
  ns::status result;
  const auto on_each_part = [&](norm_call call, harness::phase phase, const device_tensor& totals, std::size_t fields) {
    call.phase = phase;
    call.totals = totals.data();
    int64_t first = 0;
    for (const int64_t length : test_.parts) {
      if (result.ok()) result = invoke_reported(narrowed(call, test_.split_axis(), first, length));
      first += length;
      call.totals = static_cast<char*>(call.totals) +
                    fields * static_cast<std::size_t>(test_.domains()) * size_of(totals.element());
    }
  };

  const auto merge_for = [&](const auto& forward) {
    return ns::make_merge_args(forward, local_moments_.data(), static_cast<int>(test_.parts.size()));
  };
  auto merge = test_.kind == norm_kind::group ? merge_for(forward_args<group_forward>())
                                              : merge_for(forward_args<batch_forward>());
  merge.merged = merged_moments_.data();
  norm_call backward = backward_call();
  backward.whole = {local_sums_.data(), merge.parts, merge.merged};

  on_each_part(forward_call(), harness::phase::reduce, local_moments_, 3);
  if (result.ok()) result = harness::merge_moments(test_.element, merge, stream_);
  on_each_part(forward_call(), harness::phase::apply, local_moments_, 0);
  on_each_part(backward, harness::phase::reduce, local_sums_, 2);
  on_each_part(backward, harness::phase::apply, local_sums_, 0);
  return result;
}

} // namespace support
