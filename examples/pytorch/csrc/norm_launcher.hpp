// Makes the library's calls for one `norm_call`.
#pragma once

#include "norm_arguments.hpp"
#include "running_statistics.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace normshift_torch {

/// x's device must be the current one.
class norm_launcher {
public:
  explicit norm_launcher(const norm_call& call)
      : call_(call), context_(context_for(call.x.scalar_type())), groups_(call.groups.expect_int()),
        count_(call.statistics().expect_int()), weight_(as_parameter("gamma", call.weight, call)),
        bias_(as_parameter("beta", call.bias, call)), residual_(as_residual(call)),
        input_bias_(as_matrix("input_bias", call.input_bias, call)), scale_(as_matrix("scale", call.scale, call)),
        shift_(as_matrix("shift", call.shift, call)), x2_(in_layout_of_x("x2", call.x2, call)),
        scale_map_(as_map("scale_map", call.scale_map, call, upsampled_scale_map)),
        shift_map_(as_map("shift_map", call.shift_map, call, upsampled_shift_map)), skip_(as_skip(call)),
        cache_(as_cache(call)) {
    TORCH_CHECK_VALUE(call.running_mean.defined() == call.running_var.defined(),
                      "running_mean and running_var must both be given, or neither");
    TORCH_CHECK_VALUE(groups_ != 0 || (!call.is_summed() && call.has_plain_statistics()),
                      "only group norm takes skip, return_sum, sample_axes, subtract_mean and epsilon_mode");
    TORCH_CHECK_VALUE(groups_ != 0 || (!x2_.defined() && !call.has_caches() && call.normalise),
                      "only group norm takes x2, caches and normalise");
    TORCH_CHECK_VALUE(call.out_dtype || (call.out_scale == 1 && !call.device_scale.defined() && !call.amax.defined()),
                      "out_scale and amax need an out_dtype");
    check_per_channel("running_mean", call.running_mean, call);
    check_per_channel("running_var", call.running_var, call);
    jit::config& config = context_.config;
    config.float_parameters = call.parameter_type() == at::kFloat;
    config.activation = {activation_named(call.activation->string()), call.negative_slope};
    config.tunes = tunes;
    if (call.constant_shapes) config.specialisation = jit::specialisation::constant_shapes;
  }

  void forward(forward_outputs outputs) const {
    TORCH_CHECK_VALUE(call_.place_in_group.empty(), "only synchronised_norm takes a process group");
    // These have statistics that go from one launch to the next.
    if (!outputs.statistics.defined() && !call_.frozen && (call_.return_mean || !call_.then_shift.empty()))
      outputs.statistics = new_statistics(call_, 2);
    call_.then_shift.empty() ? normalise(outputs) : normalise_and_shift(std::move(outputs));
  }

  void backward(const backward_inputs& inputs, const per_input& gradients) const {
    const backward_inputs ready = laid_out(inputs);
    with_backward_args(ready, gradients, [&](const auto& args) { run(args); });
  }

  // In phases, with a collective between each two.

  void moments(const Tensor& local) const {
    with_forward_args(
        {}, [&](const auto& args) { with_workspace(args, [&] { return reduce(args, pointer(local), context_); }); });
  }

  /// Takes the moments of all processes, [parts, statistics, 3].
  void merge_and_apply(const Tensor& parts, const Tensor& merged, const forward_outputs& outputs) const {
    check_array("moments", parts, call_.x, statistic_type(call_.x), parts.size(0) * count_ * 3);
    const running_statistics running(call_.running_mean, call_.running_var, statistic_type(call_.x));
    with_forward_args(outputs, [&](const auto& args) {
      auto merge = ns::make_merge_args(args, pointer<const void>(parts), static_cast<int>(parts.size(0)));
      merge.merged = pointer(merged);
      merge.running_mean = running.mean();
      merge.running_var = running.variance();
      merge.momentum = call_.momentum;
      check(merge_moments(merge, context_));
      running.write_back();
      check(apply_statistics(args, context_));
    });
  }

  void backward_reduce(const backward_inputs& inputs, const Tensor& sums, const per_input& gradients) const {
    const backward_inputs ready = laid_out(inputs);
    with_backward_args(ready, gradients, [&](const auto& args) {
      with_workspace(args, [&] { return reduce(args, pointer(sums), context_); });
    });
  }

  void backward_apply(const backward_inputs& inputs, const Tensor& sums, const Tensor& merged,
                      const per_input& gradients) const {
    check_array("sums", sums, call_.x, statistic_type(call_.x), count_ * 2);
    check_array("merged", merged, call_.x, statistic_type(call_.x), count_ * 3);
    const backward_inputs ready = laid_out(inputs);
    const ns::shared_sums<void> whole = {pointer<const void>(sums), 1, pointer<const void>(merged)};
    with_backward_args(ready, gradients, [&](const auto& args) {
      with_workspace(args, [&] { return apply_sums(args, whole, context_); });
    });
  }

private:
  /// The allocator hands the workspace out again only to later work on this stream.
  template <class Args, class Call>
  void with_workspace(const Args& args, Call call) const {
    const std::size_t bytes = normshift_torch::workspace_bytes(args, context_.config.element);
    const c10::DataPtr workspace = c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
    context_.workspace = {workspace.get(), bytes};
    check(call());
  }

  template <class Args>
  void run(const Args& args) const {
    with_workspace(args, [&] { return run_whole(args, context_); });
  }

  backward_inputs laid_out(backward_inputs inputs) const {
    TORCH_CHECK_VALUE(!call_.skip.defined() && !call_.cache.defined(),
                      "backward takes the sum as x, and no skip or cache");
    TORCH_CHECK_VALUE(groups_ != 0 || !inputs.dsum.defined(), "batch norm takes no dsum");
    TORCH_CHECK_VALUE(call_.upsample.empty() && call_.then_shift.empty(), "backward takes no upsample or then_shift");
    const bool is_converted = inputs.dy.scalar_type() != call_.x.scalar_type();
    inputs.dy = laid_out_as_x("dy", inputs.dy, call_, !call_.pad.empty(),
                              is_converted ? std::optional(inputs.dy.scalar_type()) : std::nullopt);
    inputs.dy2 = laid_out_as_x("dy2", inputs.dy2, call_, !call_.pad.empty());
    // All SMs would queue for the same few sectors of L2, which is slower than a copy.
    if (inputs.dy2.defined() && inputs.dy2.storage().nbytes() < 1024)
      inputs.dy2 = inputs.dy2.contiguous(call_.x.suggest_memory_format());
    inputs.dsum = laid_out_as_x("dsum", inputs.dsum, call_);
    return inputs;
  }

  void normalise(const forward_outputs& outputs) const {
    if (groups_ != 0) {
      run(group_args(outputs));
    } else if (call_.frozen) {
      normalise_frozen(outputs);
    } else if (are_16_bit(call_.running_mean, call_.running_var, statistic_type(call_.x))) {
      train_with_16_bit_running(forward_args<batch_forward>(outputs), outputs);
    } else {
      auto args = forward_args<batch_forward>(outputs);
      const running_statistics running(call_.running_mean, call_.running_var, statistic_type(call_.x));
      args.running_mean = running.mean();
      args.running_var = running.variance();
      args.momentum = call_.momentum;
      run(args);
      running.write_back();
    }
  }

  /// The norm only finds its statistics, and the shift applies them.
  void normalise_and_shift(forward_outputs outputs) const {
    const bool has_terms =
        input_bias_.defined() || scale_.defined() || shift_.defined() || residual_.defined() || call_.has_maps();
    const bool has_tail = !call_.pad.empty() || call_.has_caches() || call_.out_dtype || call_.return_mean;
    TORCH_CHECK_VALUE(!has_terms && !has_tail && !call_.is_summed() && call_.is_x_whole() &&
                          call_.has_plain_statistics() && call_.normalise,
                      "then_shift goes only with weight, bias and activation");
    const shift_settings settings = shift_of(call_.then_shift, false);
    const Tensor y = std::exchange(outputs.y, {});
    ns::known_norm<void> norm = {nullptr, nullptr,  pointer<const void>(weight_), pointer<const void>(bias_), groups_,
                                 nullptr, call_.eps};
    std::optional<running_statistics> running;
    if (outputs.statistics.defined()) {
      normalise(outputs);
      norm.mean = pointer(outputs.statistics);
      norm.rstd = second_half(outputs.statistics);
    } else {
      norm.mean = running.emplace(call_.running_mean, call_.running_var, statistic_type(call_.x)).mean();
      norm.variance = running->variance();
    }
    check(shift(view<const void>(call_.x), view<void>(y), settings, context_, &norm));
  }

  void normalise_frozen(const forward_outputs& outputs) const {
    const running_statistics running(call_.running_mean, call_.running_var, statistic_type(call_.x));
    auto args = forward_args<batch_inference>(outputs);
    args.running_mean = running.mean();
    args.running_var = running.variance();
    run(args);
  }

  void train_with_16_bit_running(batch_forward args, const forward_outputs& outputs) const {
    const Tensor saved = outputs.statistics.defined() ? outputs.statistics : new_statistics(call_, 2);
    args.mean = pointer(saved);
    args.rstd = second_half(saved);
    run(args);
    if (call_.x.numel() == 0) return;
    const double size = static_cast<double>(call_.x.numel()) / static_cast<double>(count_);
    check(update_running({pointer(call_.running_mean), pointer(call_.running_var), pointer<float>(saved), count_,
                          call_.eps, call_.momentum, size > 1 ? size / (size - 1) : 0},
                         context_for(call_.running_mean.scalar_type())));
  }

  template <class Args>
  Args common_args(const Tensor& statistics, bool has_residual) const {
    Args args;
    args.x = input_view(call_.x, call_, upsampled_x);
    args.gamma = pointer<const void>(weight_);
    args.beta = pointer<const void>(bias_);
    if (statistics.defined()) {
      args.mean = pointer(statistics);
      args.rstd = second_half(statistics);
    }
    if (has_residual) {
      args.residual = input_view(residual_, call_, upsampled_residual);
      args.residual_mode =
          call_.residual_after_activation ? ns::residual_mode::after_activation : ns::residual_mode::before_activation;
    }
    args.padding = padding_of(call_);
    args.scale_map = input_view(scale_map_, call_, upsampled_scale_map);
    args.shift_map = input_view(shift_map_, call_, upsampled_shift_map);
    args.scale_map_plus_one = call_.scale_map_plus_one;
    args.options.allow_grid_barrier = call_.allow_grid_barrier;
    args.options.reserved_sms = static_cast<int>(std::clamp<int64_t>(call_.reserved_sms, -1, 1 << 20));
    args.options.batch_invariant = call_.batch_invariant;
    return args;
  }

  template <class Args>
  Args forward_args(const forward_outputs& outputs) const {
    auto args = common_args<Args>(outputs.statistics, residual_.defined());
    if (call_.out_dtype) {
      args.converted_y = converted(outputs.y, call_);
    } else {
      args.y = view<void>(outputs.y);
    }
    args.epsilon = call_.eps;
    args.relu_mask = pointer<std::uint8_t>(outputs.mask);
    args.plane_mean = matrix<void>(outputs.plane_mean);
    return args;
  }

  group_forward group_args(const forward_outputs& outputs) const {
    TORCH_CHECK_VALUE(!call_.running_mean.defined() && !call_.frozen, "group norm takes no running statistics");
    auto args = with_groups(forward_args<group_forward>(outputs));
    args.skip = input_view(skip_, call_, upsampled_skip);
    args.sum = view<void>(outputs.sum);
    args.cache = view<const void>(cache_);
    args.next_cache = view<void>(outputs.next_cache);
    return args;
  }

  /// Those of either norm in training.
  template <class Use>
  void with_forward_args(const forward_outputs& outputs, Use use) const {
    groups_ == 0 ? use(forward_args<batch_forward>(outputs)) : use(group_args(outputs));
  }

  template <class Use>
  void with_backward_args(const backward_inputs& inputs, const per_input& gradients, Use use) const {
    if (groups_ == 0) return use(backward_args<batch_backward>(inputs, gradients));
    auto args = with_groups(backward_args<group_backward>(inputs, gradients));
    args.dsum = view<const void>(inputs.dsum);
    args.dx2 = view<void>(gradients[x2_input]);
    args.epsilon = call_.eps;
    args.dbias = matrix<void>(gradients[input_bias_input]);
    args.dscale = matrix<void>(gradients[scale_input]);
    args.dshift = matrix<void>(gradients[shift_input]);
    use(args);
  }

  template <class Args>
  Args backward_args(const backward_inputs& inputs, const per_input& gradients) const {
    const Tensor& x = call_.x;
    auto args = common_args<Args>(inputs.statistics, residual_.defined() || inputs.mask.defined());
    check_array("statistics", inputs.statistics, x, statistic_type(x), 2 * count_);
    check_array("mask", inputs.mask, x, at::kInt, (x.numel() * x.element_size() + 63) / 64);
    TORCH_CHECK_VALUE(!inputs.mask.defined() || dense_format(x), "a mask needs x as dense as it was in forward");
    if (inputs.dy.scalar_type() == x.scalar_type()) {
      args.dy = view<const void>(inputs.dy);
    } else {
      args.converted_dy = {view<const void>(inputs.dy), format_of(inputs.dy)};
    }
    args.dy2 = view<const void>(inputs.dy2);
    args.dx = view<void>(gradients[x_input]);
    args.dresidual = view<void>(gradients[residual_input]);
    args.dscale_map = view<void>(gradients[scale_map_input]);
    args.dshift_map = view<void>(gradients[shift_map_input]);
    args.dgamma = pointer(gradients[weight_input]);
    args.dbeta = pointer(gradients[bias_input]);
    args.relu_mask = pointer<const std::uint8_t>(inputs.mask);
    args.frozen_statistics = call_.frozen;
    return args;
  }

  template <class Args>
  Args with_groups(Args args) const {
    args.groups = groups_;
    args.normalise = call_.normalise;
    args.x2 = view<const void>(x2_);
    args.sample_axes = static_cast<int>(call_.sample_axes);
    args.subtract_mean = call_.subtract_mean;
    if (call_.least_length) args.epsilon_mode = ns::epsilon_mode::least_length;
    args.bias = matrix<const void>(input_bias_);
    args.scale = matrix<const void>(scale_);
    args.shift = matrix<const void>(shift_);
    return args;
  }

  const norm_call& call_;
  mutable call_context context_;
  int64_t groups_;
  int64_t count_; // Of the statistics.
  Tensor weight_, bias_, residual_, input_bias_, scale_, shift_, x2_, scale_map_, shift_map_, skip_, cache_;
};

/// Calls `body(launcher)` with x's device current. A meta tensor has no kernels to launch.
template <class Body>
void launch(const norm_call& call, Body body) {
  const Tensor& x = call.x;
  TORCH_CHECK_VALUE(x.dim() >= 2, "x must have a batch and channels, and is ", x.sym_sizes());
  if (x.is_meta()) return;
  TORCH_CHECK_VALUE(x.is_cuda(), "normshift takes CUDA tensors, and x is on ", x.device());
  const c10::cuda::CUDAGuard guard(x.device());
  body(norm_launcher(call));
}

} // namespace normshift_torch
