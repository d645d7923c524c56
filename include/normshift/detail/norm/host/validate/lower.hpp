// From each public argument struct to a `norm_request`.
#pragma once

#include "../../../../batch_norm_args.hpp"
#include "../../../../group_norm_args.hpp"
#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
void bind_described(norm_request& request, operand which, const tensor_view<T>& view) {
  request.bind(which, view);
  request.described |= only_if(view.desc.rank != 0, bit_of(which));
}

template <template <class, class> class Args, class T, class Parameter>
norm_request lower_common(const Args<T, Parameter>& args) {
  static_assert(std::is_same_v<Parameter, T> || std::is_same_v<Parameter, float>,
                "parameters must have the element type or float");
  norm_request request;
  request.element_bytes = bytes_of<T>;
  request.bind(x_operand, args.x);
  request.bind(residual_operand, args.residual);
  request.residual_mode = args.residual_mode;
  request.relu_mask = args.relu_mask;
  request.channels.gamma = args.gamma;
  request.channels.beta = args.beta;
  request.channels.float_parameters = std::is_same_v<Parameter, float>;
  request.options = args.options;
  request.padding = args.padding;
  bind_described(request, scale_map_operand, args.scale_map);
  bind_described(request, shift_map_operand, args.shift_map);
  request.scale_map_plus_one = args.scale_map_plus_one;
  return request;
}

template <class Args>
norm_request lower_forward(const Args& args) {
  norm_request request = lower_common(args);
  request.bind(result_operand, args.y);
  if (const converted_output& converted = args.converted_y; converted.view.data != nullptr) {
    request.is_given_twice = args.y.data != nullptr;
    request.bind(result_operand, converted.view);
    request.format = converted.format;
    request.conversion = {converted.device_scale, converted.amax, {converted.scale}};
  }
  request.gradients.plane_sums[of_addend] = {args.plane_mean.data, args.plane_mean.row_stride};
  request.statistics.epsilon = args.epsilon;
  request.statistics.mean = args.mean;
  request.statistics.rstd = args.rstd;
  return request;
}

template <class Args>
norm_request lower_training(const Args& args) {
  norm_request request = lower_forward(args);
  request.statistics.running_mean = args.running_mean;
  request.statistics.running_var = args.running_var;
  request.statistics.momentum = args.momentum;
  return request;
}

template <class Args>
norm_request lower_backward(const Args& args) {
  norm_request request = lower_common(args);
  request.backward = true;
  request.frozen = args.frozen_statistics;
  request.bind(dy_operand, args.dy);
  if (args.converted_dy.view.data != nullptr) {
    request.is_given_twice = args.dy.data != nullptr;
    request.bind(dy_operand, args.converted_dy.view);
    request.format = args.converted_dy.format;
  }
  request.bind(result_operand, args.dx);
  request.bind(dresidual_operand, args.dresidual);
  request.bind(dy2_operand, args.dy2);
  request.bind(dscale_map_operand, args.dscale_map);
  request.bind(dshift_map_operand, args.dshift_map);
  request.described |= only_if(args.dscale_map.data != nullptr, bit_of(scale_map_operand)) |
                       only_if(args.dshift_map.data != nullptr, bit_of(shift_map_operand));
  request.summed = args.dy2.data != nullptr;
  request.statistics.given_mean = args.mean;
  request.statistics.given_rstd = args.rstd;
  request.gradients.dgamma = args.dgamma;
  request.gradients.dbeta = args.dbeta;
  request.gradients.accumulate = args.accumulate ? 1 : 0;
  request.gradients.gradient_scale = args.gradient_scale;
  return request;
}

template <class Args>
void lower_group_fields(const Args& args, norm_request& request) {
  request.groups = groups_of(args);
  bind_described(request, x2_operand, args.x2);
  request.sample_axes = args.sample_axes;
  request.subtracts_mean = args.subtract_mean;
  request.statistics.epsilon_mode = args.epsilon_mode;
  request.statistics.variance = args.variance;
  request.statistics.running_variance = args.variance;
  request.channels.matrices[matrix_of<stages::bias::matrix>] = {args.bias.data, args.bias.row_stride};
  request.channels.matrices[matrix_of<stages::modulation::scale>] = {args.scale.data, args.scale.row_stride};
  request.channels.matrices[matrix_of<stages::modulation::shift>] = {args.shift.data, args.shift.row_stride};
}

/// Makes a forward request normalise with these running statistics, and leave them as they are.
inline void freeze(norm_request& request, const void* running_mean, const void* running_var) {
  request.frozen = true;
  request.moving = true;
  request.statistics.given_mean = running_mean;
  request.statistics.given_variance = running_var;
  request.statistics.running_mean = nullptr;
  request.statistics.running_var = nullptr;
}

/// Statistics that are frozen and null read as a mean of 0 and a spread of 1.
inline void drop_statistics(norm_request& request) {
  request.normalises = false;
  request.frozen = request.subtracts_mean = true;
  request.statistics = {};
}

template <class T, class Parameter>
norm_request lower(const group_norm_forward_args<T, Parameter>& args) {
  norm_request request = lower_training(args);
  lower_group_fields(args, request);
  request.bind(skip_operand, args.skip);
  request.bind(sum_operand, args.sum);
  request.cache = erase_type(args.cache);
  request.next_cache = erase_type(args.next_cache);
  request.cached_frames = frames_of(args.cache);
  request.keeps_sum = args.sum.data != nullptr;
  request.summed = request.keeps_sum || args.skip.data != nullptr;
  request.moving = args.running_mean != nullptr || args.running_var != nullptr;
  if (args.frozen_statistics) freeze(request, args.running_mean, args.running_var);
  if (!args.normalise) drop_statistics(request);
  return request;
}

template <class T, class Parameter>
norm_request lower(const group_norm_backward_args<T, Parameter>& args) {
  norm_request request = lower_backward(args);
  lower_group_fields(args, request);
  request.bind(dsum_operand, args.dsum);
  request.bind(dx2_operand, args.dx2);
  request.cached_frames = args.cached_frames;
  if (!args.subtract_mean) request.statistics.given_mean = nullptr;
  if (args.epsilon_mode == epsilon_mode::least_length) request.statistics.epsilon = args.epsilon;
  request.gradients.plane_sums[of_addend] = {args.dbias.data, args.dbias.row_stride};
  request.gradients.plane_sums[of_gain] = {args.dscale.data, args.dscale.row_stride};
  request.gradients.plane_sums[of_offset] = {args.dshift.data, args.dshift.row_stride};
  if (!args.normalise) drop_statistics(request);
  return request;
}

template <class T, class Parameter>
norm_request lower(const batch_norm_forward_args<T, Parameter>& args) {
  norm_request request = lower_training(args);
  request.batch_norm = true;
  request.statistics.running_variance = args.running_variance;
  return request;
}

template <class T, class Parameter>
norm_request lower(const batch_norm_inference_args<T, Parameter>& args) {
  norm_request request = lower_forward(args);
  request.batch_norm = true;
  freeze(request, args.running_mean, args.running_var);
  return request;
}

template <class T, class Parameter>
norm_request lower(const batch_norm_backward_args<T, Parameter>& args) {
  norm_request request = lower_backward(args);
  request.batch_norm = true;
  return request;
}

/// The first half of a request: it reduces, and writes nothing that has the shape of x.
inline norm_request reduction_of(norm_request request) {
  request.phase = norm_phase::reduce_only;
  for (int which = 0; which < operand_count; ++which) {
    if (request.writes(which) || (request.backward && (read_in_second_walk<true> & bit_of(which)) != 0))
      request.bind(which, {});
  }
  request.gradients.plane_sums[of_addend] = {};
  if (!request.backward) {
    request.relu_mask = nullptr;
    request.bind(scale_map_operand, {});
    request.bind(shift_map_operand, {});
    request.next_cache = {};
    request.described &= bit_of(x2_operand);
    request.format.reset();
    request.conversion = {};
    request.statistics.mean = nullptr;
    request.statistics.rstd = nullptr;
  }
  return request;
}

/// Drops a forward request's running statistics, which in split phases belong to `merge_moments`.
inline void ignore_running_statistics(norm_request& request) {
  freeze(request, nullptr, nullptr);
  request.frozen = false;
  request.moving = false;
}

template <class Args>
norm_request lower_reduction(const Args& args, void* totals) {
  norm_request request = reduction_of(lower(args));
  if (!request.backward) ignore_running_statistics(request);
  request.statistics.totals = totals;
  return request;
}

template <class Args>
norm_request lower_forward_apply(const Args& args) {
  norm_request request = lower(args);
  ignore_running_statistics(request);
  request.phase = norm_phase::apply_only;
  request.statistics.given_mean = args.mean;
  request.statistics.given_rstd = args.rstd;
  request.statistics.mean = nullptr;
  request.statistics.rstd = nullptr;
  return request;
}

template <class Args, class Statistic>
norm_request lower_backward_apply(const Args& args, const shared_sums<Statistic>& whole) {
  norm_request request = lower(args);
  request.phase = norm_phase::apply_only;
  request.statistics.given_sums = whole.sums;
  request.statistics.given_stride = request.batch_norm ? args.x.desc.sizes[1] : request.samples() * request.groups;
  request.statistics.given_parts = whole.parts;
  request.statistics.given_moments = whole.merged;
  const sample_channel_view<void> dbias = request.gradients.plane_sums[of_addend];
  request.gradients = {};
  request.gradients.plane_sums[of_addend] = dbias;
  return request;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
