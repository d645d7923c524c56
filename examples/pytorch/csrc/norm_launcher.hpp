// Makes the library's calls for one `norm_call`.
#pragma once

#include "norm_arguments.hpp"
#include "running_statistics.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace normshift_torch {

/// x's device must be the current one.
template <class T, class Parameter>
class norm_launcher {
public:
  using statistic = ns::statistic_t<T>;

  explicit norm_launcher(const norm_call& call)
      : call_(call), kernels_(built_kernels<T, Parameter>[activation_index(call.activation->string())]),
        groups_(call.groups.expect_int()),
        count_(groups_ == 0 ? call.x.size(1) : call.samples().expect_int() * groups_),
        weight_(as_parameter("gamma", call.weight, call)), bias_(as_parameter("beta", call.bias, call)),
        residual_(laid_out_as_x("residual", call.residual, call)),
        input_bias_(as_matrix("input_bias", call.input_bias, call)), scale_(as_matrix("scale", call.scale, call)),
        shift_(as_matrix("shift", call.shift, call)) {
    TORCH_CHECK_VALUE(call.running_mean.defined() == call.running_var.defined(),
                      "running_mean and running_var must both be given, or neither");
    TORCH_CHECK_VALUE(groups_ != 0 || (!call.is_summed() && call.has_plain_statistics()),
                      "only group norm takes skip, return_sum, sample_axes, subtract_mean and epsilon_mode");
    check_per_channel("running_mean", call.running_mean, call.x);
    check_per_channel("running_var", call.running_var, call.x);
    TORCH_CHECK_NOT_IMPLEMENTED(kernels_.group_forward != nullptr, "this build of normshift has no kernels for ",
                                call.x.scalar_type(), " with ", call.activation->string());
  }

  void forward(const forward_outputs& outputs) const {
    if (groups_ != 0) {
      TORCH_CHECK_VALUE(!call_.running_mean.defined() && !call_.frozen, "group norm takes no running statistics");
      auto args = with_groups(forward_args<ns::group_norm_forward_args<T, Parameter>>(outputs));
      const Tensor skip = as_skip(call_);
      args.skip = view<const T>(skip);
      args.sum = view<T>(outputs.sum);
      return run(kernels_.group_forward, args);
    }
    if (call_.frozen) return normalise_frozen(outputs);
    auto args = forward_args<ns::batch_norm_forward_args<T, Parameter>>(outputs);
    if (are_16_bit<statistic>(call_.running_mean, call_.running_var)) return train_with_16_bit_running(args, outputs);
    const running_statistics<statistic> running(call_.running_mean, call_.running_var);
    args.running_mean = running.mean();
    args.running_var = running.variance();
    args.momentum = call_.momentum;
    run(kernels_.batch_forward, args);
    running.write_back();
  }

  void backward(const backward_inputs& inputs, const per_input& gradients) const {
    const backward_inputs ready = laid_out(inputs);
    if (groups_ == 0) return run(kernels_.batch_backward, batch_backward_args(ready, gradients));
    auto args = with_groups(backward_args<ns::group_norm_backward_args<T, Parameter>>(ready, gradients));
    args.dsum = view<const T>(ready.dsum);
    args.epsilon = call_.eps;
    args.dbias = matrix<T>(gradients[input_bias_input]);
    args.dscale = matrix<T>(gradients[scale_input]);
    args.dshift = matrix<T>(gradients[shift_input]);
    run(kernels_.group_backward, args);
  }

  // Batch norm in phases, with a collective between each two.

  /// Returns [C, 3].
  Tensor moments() const {
    Tensor local = new_statistics(3);
    run(built_kernels<T, Parameter>[0].moments, common_args<ns::batch_norm_forward_args<T, Parameter>>({}, false),
        pointer<ns::moments<statistic>>(local));
    return local;
  }

  /// Takes the moments of all processes, [parts, C, 3], and returns them merged.
  Tensor merge_and_apply(const Tensor& parts, const forward_outputs& outputs) const {
    check_array("moments", parts, call_.x, statistic_type(call_.x), parts.size(0) * count_ * 3);
    const running_statistics<statistic> running(call_.running_mean, call_.running_var);
    const auto args = forward_args<ns::batch_norm_forward_args<T, Parameter>>(outputs);
    Tensor merged = new_statistics(3);
    check(normshift_torch::merge_moments<statistic>(
        {pointer<const ns::moments<statistic>>(parts), static_cast<int>(parts.size(0)), count_, call_.eps,
         ns::variance_kind::population, pointer<ns::moments<statistic>>(merged), args.mean, args.rstd, running.mean(),
         running.variance(), call_.momentum},
        c10::cuda::getCurrentCUDAStream()));
    running.write_back();
    run(kernels_.apply, args);
    return merged;
  }

  /// Writes the gradients of the parameters, and returns the sums, [C, 2].
  Tensor backward_reduce(const backward_inputs& inputs, const per_input& gradients) const {
    Tensor sums = new_statistics(2);
    run(kernels_.backward_reduce, batch_backward_args(laid_out(inputs), gradients),
        pointer<ns::gradient_sums<statistic>>(sums));
    return sums;
  }

  void backward_apply(const backward_inputs& inputs, const Tensor& sums, const Tensor& merged,
                      const per_input& gradients) const {
    check_array("sums", sums, call_.x, statistic_type(call_.x), count_ * 2);
    check_array("merged", merged, call_.x, statistic_type(call_.x), count_ * 3);
    run(kernels_.backward_apply, batch_backward_args(laid_out(inputs), gradients),
        ns::shared_sums<statistic>{pointer<const ns::gradient_sums<statistic>>(sums), 1,
                                   pointer<const ns::moments<statistic>>(merged)});
  }

private:
  /// The allocator hands the workspace out again only to later work on this stream.
  template <class Function, class Args, class... More>
  void run(Function function, const Args& args, More... more) const {
    const std::size_t bytes = ns::workspace_bytes(args);
    const c10::DataPtr workspace = c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
    check(function(args, more..., {call_.negative_slope, {workspace.get(), bytes}, c10::cuda::getCurrentCUDAStream()}));
  }

  Tensor new_statistics(int64_t fields) const { return new_dense(call_.x, {count_, fields}, statistic_type(call_.x)); }

  backward_inputs laid_out(backward_inputs inputs) const {
    TORCH_CHECK_VALUE(!call_.skip.defined(), "backward takes the sum as x, and no skip");
    TORCH_CHECK_VALUE(groups_ != 0 || !inputs.dsum.defined(), "batch norm takes no dsum");
    inputs.dy = laid_out_as_x("dy", inputs.dy, call_, !call_.pad.empty());
    inputs.dy2 = laid_out_as_x("dy2", inputs.dy2, call_, !call_.pad.empty());
    inputs.dsum = laid_out_as_x("dsum", inputs.dsum, call_);
    return inputs;
  }

  void normalise_frozen(const forward_outputs& outputs) const {
    const running_statistics<statistic> running(call_.running_mean, call_.running_var);
    auto args = forward_args<ns::batch_norm_inference_args<T, Parameter>>(outputs);
    args.running_mean = running.mean();
    args.running_var = running.variance();
    run(kernels_.batch_inference, args);
  }

  void train_with_16_bit_running(ns::batch_norm_forward_args<T, Parameter> args, const forward_outputs& outputs) const {
    const Tensor saved = outputs.statistics.defined() ? outputs.statistics : new_statistics(2);
    args.mean = pointer<statistic>(saved);
    args.rstd = args.mean + count_;
    run(kernels_.batch_forward, args);
    if (call_.x.numel() == 0) return;
    const double size = static_cast<double>(call_.x.numel()) / static_cast<double>(count_);
    const saved_batch batch = {pointer<const float>(saved), count_, call_.eps, call_.momentum,
                               size > 1 ? size / (size - 1) : 0};
    launch_on_16_bit(call_.running_mean, call_.running_var, [&](auto* mean, auto* variance, cudaStream_t stream) {
      return update_running(mean, variance, batch, stream);
    });
  }

  template <class Args>
  Args common_args(const Tensor& statistics, bool has_residual) const {
    Args args;
    args.x = view<const T>(call_.x);
    args.gamma = pointer<const Parameter>(weight_);
    args.beta = pointer<const Parameter>(bias_);
    if (statistics.defined()) {
      args.mean = pointer<statistic>(statistics);
      args.rstd = args.mean + count_;
    }
    if (has_residual) {
      args.residual = view<const T>(residual_);
      args.residual_mode =
          call_.residual_after_activation ? ns::residual_mode::after_activation : ns::residual_mode::before_activation;
    }
    args.padding = padding_of(call_);
    args.options.allow_grid_barrier = call_.allow_grid_barrier;
    args.options.reserved_sms = static_cast<int>(std::clamp<int64_t>(call_.reserved_sms, -1, 1 << 20));
    args.options.batch_invariant = call_.batch_invariant;
    return args;
  }

  template <class Args>
  Args forward_args(const forward_outputs& outputs) const {
    auto args = common_args<Args>(outputs.statistics, residual_.defined());
    args.y = view<T>(outputs.y);
    args.epsilon = call_.eps;
    args.relu_mask = pointer<std::uint8_t>(outputs.mask);
    return args;
  }

  template <class Args>
  Args backward_args(const backward_inputs& inputs, const per_input& gradients) const {
    const Tensor& x = call_.x;
    auto args = common_args<Args>(inputs.statistics, residual_.defined() || inputs.mask.defined());
    check_array("statistics", inputs.statistics, x, statistic_type(x), 2 * count_);
    check_array("mask", inputs.mask, x, at::kInt, (x.numel() * int64_t{sizeof(T)} + 63) / 64);
    TORCH_CHECK_VALUE(!inputs.mask.defined() || dense_format(x), "a mask needs x as dense as it was in forward");
    args.dy = view<const T>(inputs.dy);
    args.dy2 = view<const T>(inputs.dy2);
    args.dx = view<T>(gradients[x_input]);
    args.dresidual = view<T>(gradients[residual_input]);
    args.dgamma = pointer<Parameter>(gradients[weight_input]);
    args.dbeta = pointer<Parameter>(gradients[bias_input]);
    args.relu_mask = pointer<const std::uint8_t>(inputs.mask);
    args.frozen_statistics = call_.frozen;
    return args;
  }

  auto batch_backward_args(const backward_inputs& inputs, const per_input& gradients) const {
    return backward_args<ns::batch_norm_backward_args<T, Parameter>>(inputs, gradients);
  }

  template <class Args>
  Args with_groups(Args args) const {
    args.groups = groups_;
    args.sample_axes = static_cast<int>(call_.sample_axes);
    args.subtract_mean = call_.subtract_mean;
    if (call_.least_length) args.epsilon_mode = ns::epsilon_mode::least_length;
    args.bias = matrix<const T>(input_bias_);
    args.scale = matrix<const T>(scale_);
    args.shift = matrix<const T>(shift_);
    return args;
  }

  const norm_call& call_;
  const norm_kernels<T, Parameter>& kernels_;
  int64_t groups_;
  int64_t count_; // Of the statistics.
  Tensor weight_, bias_, residual_, input_bias_, scale_, shift_;
};

/// Calls `body(launcher)` with x's device current. A meta tensor has no kernels to launch.
template <class Body>
void launch(const norm_call& call, Body body) {
  const Tensor& x = call.x;
  TORCH_CHECK_VALUE(x.dim() >= 2, "x must have a batch and channels, and is ", x.sym_sizes());
  if (x.is_meta()) return;
  TORCH_CHECK_VALUE(x.is_cuda(), "normshift takes CUDA tensors, and x is on ", x.device());
  const c10::cuda::CUDAGuard guard(x.device());
  with_element_type(x.scalar_type(), [&](auto element) {
    using T = decltype(element);
    if (call.parameter_type() == at::kFloat) return body(norm_launcher<T, float>(call));
    body(norm_launcher<T, T>(call));
  });
}

} // namespace normshift_torch
