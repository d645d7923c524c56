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

inline void check_per_channel(const char* name, const Tensor& tensor, const Tensor& x) {
  check_device(name, tensor, x);
  TORCH_CHECK_VALUE(!tensor.defined() || tensor.numel() == x.size(1), name, " has ", tensor.numel(),
                    " values but x has ", x.size(1), " channels");
}

inline Tensor as_parameter(const char* name, const Tensor& tensor, const norm_call& call) {
  if (!tensor.defined()) return {};
  check_per_channel(name, tensor, call.x);
  const at::ScalarType type = call.parameter_type();
  return (tensor.scalar_type() == type ? tensor : tensor.to(type)).contiguous();
}

inline Tensor as_matrix(const char* name, const Tensor& tensor, const norm_call& call) {
  if (!tensor.defined()) return {};
  const Tensor& x = call.x;
  check_type(name, tensor, x, x.scalar_type());
  TORCH_CHECK_VALUE(!call.is_batch_norm(), "batch norm takes no ", name);
  TORCH_CHECK_VALUE(tensor.dim() == 2 && (tensor.size(0) == 1 || tensor.size(0) == call.samples()) &&
                        tensor.size(1) == x.size(1),
                    name, " must be [samples, C] or [1, C], and is ", tensor.sizes());
  return tensor.stride(1) == 1 ? tensor : tensor.contiguous();
}

/// A copy is faster than the kernels for tensors whose layouts differ.
inline Tensor laid_out_as_x(const char* name, const Tensor& tensor, const norm_call& call, bool is_padded = false) {
  if (!tensor.defined()) return {};
  const Tensor& x = call.x;
  check_type(name, tensor, x, x.scalar_type());
  TORCH_CHECK_VALUE(is_padded ? tensor.sym_sizes().equals(call.sizes_of_y()) : tensor.sizes() == x.sizes(), name,
                    " is ", tensor.sizes(), " but x is ", x.sizes(), is_padded ? " before padding" : "");
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const bool differs = (tensor.stride(axis) == 1) != (x.stride(axis) == 1) || (tensor.stride(axis) == 0 && axis > 0);
    if (x.size(axis) > 1 && differs) return (is_padded ? call.new_like_y() : new_like(x)).copy_(tensor);
  }
  return tensor;
}

/// One that is the same throughout each plane stays that small.
inline Tensor as_skip(const norm_call& call) {
  const Tensor &skip = call.skip, &x = call.x;
  if (!skip.defined()) return {};
  check_type("skip", skip, x, x.scalar_type());
  if (skip.dim() == x.dim() && skip.numel() == skip.size(0) * skip.size(1)) return skip.contiguous().expand(x.sizes());
  return laid_out_as_x("skip", skip.sizes() == x.sizes() ? skip : skip.expand(x.sizes()), call);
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
