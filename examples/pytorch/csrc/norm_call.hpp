// The arguments that every norm operator begins with, and the outputs that follow from them. `NormCall` in Python has
// the same fields. The operators are boxed, so that this list is written here and not in each one's signature.
#pragma once

#include "tensors.hpp"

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

/// Absent tensors are undefined.
struct norm_call {
  static constexpr std::size_t arguments = 37;

  /// An exported program has its arguments by position. So new ones go at the end, and forward gives them defaults.
  static std::string schema(bool writes, bool has_defaults = false) {
    const auto written = [&](const char* alias) { return std::string(", Tensor") + (writes ? alias : "") + "? "; };
    const auto usually = [&](const char* value) { return has_defaults ? '=' + std::string(value) : ""; };
    const std::string none = usually("None");
    return "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? input_bias, Tensor? scale, Tensor? "
           "shift" +
           written("(a!)") + "running_mean" + written("(b!)") +
           "running_var, Tensor? skip, SymInt groups, bool frozen, float momentum, float eps, str activation, "
           "float negative_slope, bool residual_after_activation, bool return_sum, int sample_axes, "
           "bool subtract_mean, bool least_length, int[]? pad, str padding_mode, "
           "bool allow_grid_barrier, int reserved_sms, bool batch_invariant, bool constant_shapes" +
           usually("False") + ", Tensor? x2" + none + ", Tensor? scale_map" + none + ", Tensor? shift_map" + none +
           written("(c!)") + "amax" + none + ", Tensor? cache" + none + ", Tensor? device_scale" + none +
           ", bool scale_map_plus_one" + usually("False") + ", int return_cache" + usually("0") +
           ", ScalarType? out_dtype" + none + ", float out_scale" + usually("1.");
  }

  /// Among the arguments.
  static constexpr std::size_t position_of(std::size_t input) {
    return input < x2_input ? input : 27 + input - x2_input;
  }

  Tensor x, weight, bias, residual;
  Tensor input_bias, scale, shift; ///< Group norm's, [samples, C] or [1, C].
  Tensor running_mean, running_var;
  Tensor skip;        ///< Backward takes none, and the sum as its x.
  c10::SymInt groups; ///< 0 for batch norm.
  bool frozen;        ///< Normalise with the running statistics.
  double momentum, eps;
  c10::intrusive_ptr<c10::ivalue::ConstantString> activation;
  double negative_slope;
  bool residual_after_activation;
  bool return_sum;
  int64_t sample_axes;
  bool subtract_mean, least_length;
  std::vector<int64_t> pad; ///< As in F.pad: two widths for each axis, from the last.
  c10::intrusive_ptr<c10::ivalue::ConstantString> padding_mode;
  bool allow_grid_barrier;
  int64_t reserved_sms;
  bool batch_invariant;
  bool constant_shapes;
  Tensor x2, scale_map, shift_map;
  Tensor amax, cache, device_scale;
  bool scale_map_plus_one;
  int64_t return_cache; ///< Its frames.
  std::optional<at::ScalarType> out_dtype;
  double out_scale;

  static Tensor tensor_of(const c10::IValue& value) { return value.isNone() ? Tensor() : value.toTensor(); }
  static c10::IValue value_of(const Tensor& tensor) { return tensor.defined() ? c10::IValue(tensor) : c10::IValue(); }

  static norm_call read(const c10::IValue* next) {
    const auto tensor = [&] { return tensor_of(*next++); };
    const auto flag = [&] { return next++->toBool(); };
    const auto number = [&] { return next++->toDouble(); };
    const auto integer = [&] { return next++->toInt(); };
    const auto text = [&] { return next++->toString(); };
    const auto widths = [&] { return next++->isNone() ? std::vector<int64_t>() : next[-1].toIntVector(); };
    // clang-format off
    return {tensor(), tensor(), tensor(), tensor(), tensor(), tensor(), tensor(), tensor(), tensor(), tensor(),
            next++->toSymInt(), flag(), number(), number(), text(), number(), flag(), flag(), integer(), flag(), flag(),
            widths(), text(), flag(), integer(), flag(), flag(),
            tensor(), tensor(), tensor(), tensor(), tensor(), tensor(),
            flag(), integer(), next++->toOptional<at::ScalarType>(), number()};
    // clang-format on
  }

  per_input inputs() const { return {x, weight, bias, residual, input_bias, scale, shift, x2, scale_map, shift_map}; }
  bool is_summed() const { return skip.defined() || return_sum; }
  bool writes_inputs() const { return (!frozen && running_mean.defined()) || amax.defined(); }
  bool has_maps() const { return scale_map.defined() || shift_map.defined(); }
  bool has_caches() const { return cache.defined() || return_cache != 0; }
  bool has_plain_statistics() const { return sample_axes == 0 && subtract_mean && !least_length; }
  bool is_batch_norm() const { return groups == 0; }
  bool has_activation(std::string_view name) const { return activation->string() == name; }

  c10::SymInt samples() const {
    TORCH_CHECK_VALUE(sample_axes >= 0 && sample_axes <= std::max<int64_t>(0, x.dim() - 2), "sample_axes (",
                      sample_axes, ") must count spatial axes of x, which is ", x.sym_sizes());
    c10::SymInt count = x.sym_size(0);
    for (int64_t axis = 2; axis < 2 + sample_axes; ++axis) count *= x.sym_size(axis);
    return count;
  }

  c10::SymInt channels() const { return x2.defined() ? x.sym_size(1) + x2.sym_size(1) : x.sym_size(1); }

  /// Of x and x2 together.
  c10::SymDimVector sizes() const {
    TORCH_CHECK_VALUE(x.dim() >= 2, "x must have a batch and channels, and is ", x.sym_sizes());
    c10::SymDimVector all(x.sym_sizes().begin(), x.sym_sizes().end());
    all[1] = channels();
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
  Tensor new_whole() const { return x2.defined() ? new_tensor(sizes()) : new_like(x); }
  Tensor new_like_y(std::optional<at::ScalarType> type = {}) const {
    if (!pad.empty() || x2.defined()) return new_tensor(sizes_of_y(), type);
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

/// These work on symbolic sizes too, and so serve as the meta kernels.
struct forward_outputs {
  Tensor y;
  Tensor statistics; ///< The mean, then rstd. This and the mask are only there if the call `saves` for backward.
  Tensor mask;
  Tensor sum; ///< If the caller wants it, or backward will, or it cannot wait in y.
  Tensor next_cache;

  forward_outputs(const norm_call& call, bool saves) : y(call.new_like_y(call.out_dtype)) {
    const Tensor& x = call.x;
    if (call.return_sum || ((saves || call.out_dtype) && call.is_summed())) sum = call.new_whole();
    if (call.return_cache != 0) {
      TORCH_CHECK_VALUE(x.dim() > 2 && call.return_cache > 0, "return_cache must count frames of x");
      c10::SymDimVector sizes = call.sizes();
      sizes[2] = call.return_cache;
      next_cache = call.new_tensor(sizes);
    }
    if (!saves) return;
    const c10::SymInt count = call.is_batch_norm() ? x.sym_size(1) : call.samples() * call.groups;
    statistics = new_dense(x, {2, count}, statistic_type(x));
    if (call.residual.defined() && !call.residual_after_activation && call.has_activation("relu") &&
        !call.is_summed() && !call.x2.defined() && call.has_plain_statistics() && dense_format(x))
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
