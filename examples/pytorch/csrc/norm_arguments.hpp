// Checks a `norm_call`'s arguments, and puts them in the form that the library takes.
#pragma once

#include "norm_call.hpp"

namespace normshift_torch {

/// What the library cannot see from a pointer. An undefined tensor passes.
inline void check_device(const char* name, const Tensor& tensor, const Tensor& x) {
  TORCH_CHECK_VALUE(!tensor.defined() || tensor.device() == x.device(), name, " is on ", tensor.device(),
                    " but x is on ", x.device());
}

inline void check_type(const char* name, const Tensor& tensor, const Tensor& x, at::ScalarType type) {
  check_device(name, tensor, x);
  TORCH_CHECK_TYPE(!tensor.defined() || tensor.scalar_type() == type, name, " is ", tensor.scalar_type(),
                   " but must be ", type);
}

/// For what one operator hands on to another.
inline void check_array(const char* name, const Tensor& tensor, const Tensor& x, at::ScalarType type, int64_t count) {
  check_type(name, tensor, x, type);
  TORCH_CHECK_VALUE(!tensor.defined() || (tensor.is_contiguous() && tensor.numel() == count), name, " must be ", count,
                    " contiguous values");
}

inline void check_per_channel(const char* name, const Tensor& tensor, const norm_call& call) {
  check_device(name, tensor, call.x);
  TORCH_CHECK_VALUE(!tensor.defined() || tensor.numel() == call.channels(), name, " has ", tensor.numel(),
                    " values but x has ", call.channels(), " channels");
}

inline Tensor as_parameter(const char* name, const Tensor& tensor, const norm_call& call) {
  if (!tensor.defined()) return {};
  check_per_channel(name, tensor, call);
  const at::ScalarType type = call.parameter_type();
  return (tensor.scalar_type() == type ? tensor : tensor.to(type)).contiguous();
}

inline Tensor as_matrix(const char* name, const Tensor& tensor, const norm_call& call) {
  if (!tensor.defined()) return {};
  const Tensor& x = call.x;
  check_type(name, tensor, x, x.scalar_type());
  TORCH_CHECK_VALUE(!call.is_batch_norm(), "batch norm takes no ", name);
  TORCH_CHECK_VALUE(tensor.dim() == 2 && (tensor.size(0) == 1 || tensor.size(0) == call.samples()) &&
                        tensor.size(1) == call.channels(),
                    name, " must be [samples, C] or [1, C], and is ", tensor.sizes());
  return tensor.stride(1) == 1 ? tensor : tensor.contiguous();
}

inline bool has_layout_of_x(const Tensor& tensor, const Tensor& x) {
  // One value for each plane is a pack like any other in channels-last.
  const bool may_repeat = x.stride(1) == 1;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const int64_t stride = tensor.stride(axis);
    const bool differs = (stride == 1) != (x.stride(axis) == 1) || (stride == 0 && axis > 0 && !may_repeat);
    if (x.size(axis) > 1 && tensor.size(axis) > 1 && differs) return false;
  }
  return true;
}

/// A copy is faster than the kernels for tensors whose layouts differ.
inline Tensor laid_out_as_x(const char* name, const Tensor& tensor, const norm_call& call, bool is_padded = false,
                            std::optional<at::ScalarType> type = {}) {
  if (!tensor.defined()) return {};
  const Tensor& x = call.x;
  check_type(name, tensor, x, type.value_or(x.scalar_type()));
  TORCH_CHECK_VALUE(tensor.sym_sizes().equals(is_padded ? call.sizes_of_y() : call.sizes()), name, " is ",
                    tensor.sizes(), " but x is ", x.sizes(), is_padded ? " before padding" : "");
  if (has_layout_of_x(tensor, x)) return tensor;
  return (is_padded || type ? call.new_tensor(tensor.sym_sizes(), type) : call.new_whole()).copy_(tensor);
}

/// For x2, the cache, the maps and what is upsampled, whose sizes the library checks.
inline Tensor in_layout_of_x(const char* name, const Tensor& tensor, const norm_call& call) {
  if (!tensor.defined()) return {};
  check_type(name, tensor, call.x, call.x.scalar_type());
  TORCH_CHECK_VALUE(tensor.dim() == call.x.dim(), name, " is ", tensor.sizes(), " but x is ", call.x.sizes());
  return has_layout_of_x(tensor, call.x) ? tensor : call.new_tensor(tensor.sym_sizes()).copy_(tensor);
}

/// One that is broadcast stays that small.
inline Tensor as_map(const char* name, Tensor map, const norm_call& call, upsampled_input which) {
  if (!map.defined() || call.upsamples(which)) return in_layout_of_x(name, map, call);
  while (map.dim() < call.x.dim()) map = map.unsqueeze(0);
  return in_layout_of_x(name, map, call).expand_symint(call.sizes());
}

/// So does a skip that is the same throughout each plane.
inline Tensor as_skip(const norm_call& call) {
  const Tensor& skip = call.skip;
  if (!skip.defined() || call.upsamples(upsampled_skip)) return in_layout_of_x("skip", skip, call);
  check_type("skip", skip, call.x, call.x.scalar_type());
  const c10::SymDimVector sizes = call.sizes();
  if (skip.dim() == call.x.dim() && skip.numel() == skip.size(0) * skip.size(1))
    return skip.contiguous().expand_symint(sizes);
  return laid_out_as_x("skip", skip.sym_sizes().equals(sizes) ? skip : skip.expand_symint(sizes), call);
}

/// In the layout of y.
inline Tensor as_cache(const norm_call& call) {
  if (!call.cache.defined() || !call.channels_last) return in_layout_of_x("cache", call.cache, call);
  check_type("cache", call.cache, call.x, call.x.scalar_type());
  return call.cache.contiguous(call.last_format());
}

inline Tensor as_residual(const norm_call& call) {
  return call.upsamples(upsampled_residual) ? in_layout_of_x("residual", call.residual, call)
                                            : laid_out_as_x("residual", call.residual, call);
}

inline ns::tensor_view<const void> input_view(const Tensor& tensor, const norm_call& call, upsampled_input which) {
  ns::tensor_view<const void> input = view<const void>(tensor);
  for (std::size_t axis = 0; tensor.defined() && call.upsamples(which) && axis < call.upsample.size(); ++axis)
    input.desc = ns::upsampled(input.desc, static_cast<int>(axis), call.upsample[axis]);
  return input;
}

inline ns::number_format format_of(const Tensor& tensor) {
  constexpr std::array types = {at::kHalf, at::kBFloat16, at::kFloat, at::kFloat8_e4m3fn, at::kFloat8_e5m2};
  const auto* const type = std::find(types.begin(), types.end(), tensor.scalar_type());
  TORCH_CHECK_TYPE(type != types.end(), "normshift converts nothing to or from ", tensor.scalar_type());
  return static_cast<ns::number_format>(type - types.begin());
}

inline ns::converted_output converted(const Tensor& y, const norm_call& call) {
  check_array("out_scale", call.device_scale, call.x, at::kFloat, 1);
  check_array("amax", call.amax, call.x, at::kFloat, 1);
  return {view<void>(y), format_of(y), static_cast<float>(call.out_scale), pointer<const float>(call.device_scale),
          pointer<float>(call.amax)};
}

/// `then_shift` has the number of the pattern, its size, its dilation and its axis.
inline shift_settings shift_of(const integers& given, bool reverse) {
  constexpr std::array<std::string_view, 4> patterns = {"shiftnet", "temporal", "axial", "four_way"};
  TORCH_CHECK_VALUE(given.size() == 4 && given[0] >= 0 && given[0] < 4,
                    "then_shift must be a pattern and its three settings");
  return {patterns.at(given[0]), given[1], given[2], static_cast<int>(std::clamp<int64_t>(given[3], -1, ns::max_rank)),
          reverse};
}

inline ns::padding padding_of(const norm_call& call) {
  if (call.pad.empty()) return {};
  constexpr std::array<std::string_view, 3> modes = {"zeros", "replicate", "reflect"};
  const auto* const mode = std::find(modes.begin(), modes.end(), call.padding_mode->string());
  TORCH_CHECK_VALUE(mode != modes.end(), "normshift has no padding_mode ", call.padding_mode->string());
  const std::size_t spatial_axes = call.sizes_of_y().size() - 2;
  TORCH_CHECK_VALUE(spatial_axes <= ns::max_rank - 2, "x must have at most three spatial axes");
  ns::padding padding = {{}, {}, static_cast<ns::padding_mode>(mode - modes.begin())};
  for (std::size_t i = 0; i < call.pad.size(); ++i)
    (i % 2 == 0 ? padding.before : padding.after)[spatial_axes - 1 - i / 2] = call.pad[i];
  return padding;
}

} // namespace normshift_torch
