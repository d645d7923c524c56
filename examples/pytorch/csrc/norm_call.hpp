// What follows from the arguments of a norm operator: its sizes, and its outputs.
#pragma once

#include "norm_fields.hpp"

#include <ATen/core/stack.h>

#include <string>
#include <vector>

namespace normshift_torch {

/// Those that have a gradient of their own, in the order of the schema. The skip shares that of x.
enum input : std::size_t {
  x_input,
  weight_input,
  bias_input,
  residual_input,
  input_bias_input,
  scale_input,
  shift_input,
  x2_input,
  scale_map_input,
  shift_map_input,
  input_count
};
using per_input = std::array<Tensor, input_count>;

/// The bits of `norm_call::upsampled`.
enum upsampled_input : int {
  upsampled_x,
  upsampled_skip,
  upsampled_residual,
  upsampled_scale_map,
  upsampled_shift_map
};

struct norm_call : norm_fields {
  static norm_call read(const c10::IValue* first) { return {norm_fields::read(first)}; }
  static Tensor tensor_of(const c10::IValue& value) { return field_from<Tensor>(value); }
  static c10::IValue value_of(const Tensor& tensor) { return tensor.defined() ? c10::IValue(tensor) : c10::IValue(); }

  /// Among the arguments.
  static constexpr std::size_t position_of(std::size_t input) {
    return input < x2_input ? input : x2_position + input - x2_input;
  }

  per_input inputs() const { return {x, weight, bias, residual, input_bias, scale, shift, x2, scale_map, shift_map}; }
  bool is_summed() const { return skip.defined() || return_sum; }
  bool writes_inputs() const { return (!frozen && running_mean.defined()) || amax.defined(); }
  bool folds_border() const { return !pad.empty() && padding_mode->string() != "zeros"; }
  bool has_maps() const { return scale_map.defined() || shift_map.defined(); }
  bool has_caches() const { return cache.defined() || return_cache != 0; }
  bool has_plain_statistics() const { return sample_axes == 0 && subtract_mean && !least_length; }
  bool is_batch_norm() const { return groups == 0; }
  bool upsamples(upsampled_input which) const { return !upsample.empty() && (upsampled >> which & 1) != 0; }
  bool has_activation(std::string_view name) const { return activation->string() == name; }

  c10::SymInt samples() const {
    TORCH_CHECK_VALUE(sample_axes >= 0 && sample_axes <= std::max<int64_t>(0, x.dim() - 2), "sample_axes (",
                      sample_axes, ") must count spatial axes of x, which is ", x.sym_sizes());
    c10::SymInt count = x.sym_size(0);
    for (int64_t axis = 2; axis < 2 + sample_axes; ++axis) count *= sizes()[axis];
    return count;
  }

  c10::SymInt statistics() const { return is_batch_norm() ? x.sym_size(1) : samples() * (normalise ? groups : 0); }

  c10::SymInt channels() const { return x2.defined() ? x.sym_size(1) + x2.sym_size(1) : x.sym_size(1); }

  /// Of x and x2 together, once they are upsampled.
  c10::SymDimVector sizes() const {
    TORCH_CHECK_VALUE(x.dim() >= 2, "x must have a batch and channels, and is ", x.sym_sizes());
    c10::SymDimVector all(x.sym_sizes().begin(), x.sym_sizes().end());
    all[1] = channels();
    TORCH_CHECK_VALUE(upsample.empty() || upsample.size() + 2 == all.size(),
                      "upsample must have a factor for each spatial axis");
    for (std::size_t axis = 2; upsamples(upsampled_x) && axis < all.size(); ++axis) all[axis] *= upsample[axis - 2];
    return all;
  }

  c10::SymDimVector sizes_of_y() const {
    TORCH_CHECK_VALUE(pad.empty() || (pad.size() % 2 == 0 && static_cast<int64_t>(pad.size()) <= 2 * (x.dim() - 2)),
                      "pad must have two widths for each of the last spatial axes");
    c10::SymDimVector padded = sizes();
    for (std::size_t i = 0; i < pad.size(); ++i) padded[padded.size() - 1 - i / 2] += pad[i];
    return padded;
  }

  /// In the layout of x.
  Tensor new_tensor(c10::SymIntArrayRef shape, std::optional<at::ScalarType> type = {}) const {
    return at::empty_symint(shape, x.options().dtype(type.value_or(x.scalar_type())), x.suggest_memory_format());
  }
  bool is_x_whole() const { return !x2.defined() && !upsamples(upsampled_x); }
  Tensor new_whole() const { return is_x_whole() ? new_like(x) : new_tensor(sizes()); }

  /// In the layout of y.
  Tensor new_result(c10::SymIntArrayRef shape, std::optional<at::ScalarType> type = {}) const {
    if (!channels_last) return new_tensor(shape, type);
    return at::empty_symint(shape, x.options().dtype(type.value_or(x.scalar_type())), last_format());
  }
  at::MemoryFormat last_format() const {
    return x.dim() == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::ChannelsLast;
  }
  Tensor new_like_y(std::optional<at::ScalarType> type = {}) const {
    if (!pad.empty() || !is_x_whole() || channels_last) return new_result(sizes_of_y(), type);
    return type ? at::empty_like(x, x.options().dtype(type)) : new_like(x);
  }

  /// The kernels take x's type or float. Anything else, or a mixture, is converted to the type of the statistics.
  at::ScalarType parameter_type() const {
    const at::ScalarType type =
        weight.defined() ? weight.scalar_type() : (bias.defined() ? bias.scalar_type() : x.scalar_type());
    const bool alike = !bias.defined() || bias.scalar_type() == type;
    return alike && (type == x.scalar_type() || type == at::kFloat) ? type : statistic_type(x);
  }
};

/// The format in which x is dense, if there is one. The ReLU mask is indexed by offsets into x, so backward has to be
/// able to restore them.
inline std::optional<at::MemoryFormat> dense_format(const Tensor& x) {
  const at::MemoryFormat format = x.suggest_memory_format();
  return x.is_contiguous(format) ? std::optional(format) : std::nullopt;
}

inline Tensor new_statistics(const norm_call& call, int64_t fields) {
  return new_dense(call.x, {call.statistics(), fields}, statistic_type(call.x));
}

/// These work on symbolic sizes too, and so serve as the meta kernels.
struct forward_outputs {
  Tensor y;
  Tensor statistics; ///< The mean, then rstd. This and the mask are only there if the call `saves` for backward.
  Tensor mask;
  Tensor sum; ///< If the caller wants it, or backward will, or it cannot wait in y.
  Tensor next_cache, plane_mean;

  forward_outputs() = default;
  forward_outputs(const norm_call& call, bool saves) : y(call.new_like_y(call.out_dtype)) {
    const Tensor& x = call.x;
    if (call.return_sum || ((saves || call.out_dtype) && call.is_summed())) sum = call.new_whole();
    if (call.return_cache != 0) {
      TORCH_CHECK_VALUE(x.dim() > 2 && call.return_cache > 0, "return_cache must count frames of x");
      c10::SymDimVector sizes = call.sizes();
      sizes[2] = call.return_cache;
      next_cache = call.new_result(sizes);
    }
    if (call.return_mean) plane_mean = new_dense(x, {call.samples(), call.channels()}, x.scalar_type());
    if (!saves) return;
    statistics = new_dense(x, {2, call.statistics()}, statistic_type(x));
    if (call.residual.defined() && !call.residual_after_activation && call.has_activation("relu") &&
        !call.is_summed() && call.is_x_whole() && call.has_plain_statistics() && dense_format(x))
      mask = new_dense(x, {(x.sym_numel() * static_cast<int64_t>(x.itemsize()) + 63) / 64}, at::kInt);
  }
};

/// What backward's operators take after the call.
struct backward_inputs {
  static constexpr const char* schema =
      ", Tensor dy, Tensor statistics, Tensor? mask, bool[] wanted, Tensor? dy2, Tensor? dsum";
  static constexpr std::size_t arguments = 6;

  Tensor dy, statistics, mask;
  c10::List<bool> wanted; ///< By `input`.
  Tensor dy2, dsum;

  static backward_inputs read(const c10::IValue* first) {
    backward_inputs inputs = {first[0].toTensor(),
                              first[1].toTensor(),
                              norm_call::tensor_of(first[2]),
                              first[3].toBoolList(),
                              norm_call::tensor_of(first[4]),
                              norm_call::tensor_of(first[5])};
    TORCH_CHECK_VALUE(inputs.wanted.size() == input_count, "wanted must have a flag for each input with a gradient");
    return inputs;
  }
};

/// Autograd converts a gradient to its input's type, and sums it over the axes along which that is broadcast.
inline per_input allocate_gradients(const norm_call& call, const c10::List<bool>& wanted) {
  const per_input inputs = call.inputs();
  const Tensor& x = call.x;
  per_input gradients;
  for (std::size_t i = 0; i < input_count; ++i) {
    if (!wanted[i]) continue;
    if (i == x_input || i == x2_input) {
      gradients[i] = new_like(inputs[i]);
    } else if (i == residual_input || i == scale_map_input || i == shift_map_input) {
      gradients[i] = call.new_whole();
    } else if (i == weight_input || i == bias_input) {
      gradients[i] = new_dense(x, inputs[i].sym_sizes(), call.parameter_type());
    } else {
      gradients[i] = new_dense(x, {call.samples(), call.channels()}, x.scalar_type());
    }
  }
  return gradients;
}

} // namespace normshift_torch
