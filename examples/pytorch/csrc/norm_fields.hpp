// The arguments that every norm operator begins with. Their members, their schema and their reading all follow from
// this one table. `NormCall` in Python has the same fields, and says what each means.
#pragma once

#include "tensors.hpp"

// Type, name, type in the schema, and default. An exported program has its arguments by position, so new ones go at the
// end, with a default.
#define NORM_FIELDS(FIELD)                                                                                             \
  FIELD(Tensor, x, "Tensor", "")                                                                                       \
  FIELD(Tensor, weight, "Tensor?", "")                                                                                 \
  FIELD(Tensor, bias, "Tensor?", "")                                                                                   \
  FIELD(Tensor, residual, "Tensor?", "")                                                                               \
  FIELD(Tensor, input_bias, "Tensor?", "")                                                                             \
  FIELD(Tensor, scale, "Tensor?", "")                                                                                  \
  FIELD(Tensor, shift, "Tensor?", "")                                                                                  \
  FIELD(Tensor, running_mean, "Tensor(a!)?", "")                                                                       \
  FIELD(Tensor, running_var, "Tensor(b!)?", "")                                                                        \
  FIELD(Tensor, skip, "Tensor?", "")                                                                                   \
  FIELD(c10::SymInt, groups, "SymInt", "")                                                                             \
  FIELD(bool, frozen, "bool", "")                                                                                      \
  FIELD(double, momentum, "float", "")                                                                                 \
  FIELD(double, eps, "float", "")                                                                                      \
  FIELD(text, activation, "str", "")                                                                                   \
  FIELD(double, negative_slope, "float", "")                                                                           \
  FIELD(bool, residual_after_activation, "bool", "")                                                                   \
  FIELD(bool, return_sum, "bool", "")                                                                                  \
  FIELD(int64_t, sample_axes, "int", "")                                                                               \
  FIELD(bool, subtract_mean, "bool", "")                                                                               \
  FIELD(bool, least_length, "bool", "")                                                                                \
  FIELD(integers, pad, "int[]?", "")                                                                                   \
  FIELD(text, padding_mode, "str", "")                                                                                 \
  FIELD(bool, allow_grid_barrier, "bool", "")                                                                          \
  FIELD(int64_t, reserved_sms, "int", "")                                                                              \
  FIELD(bool, batch_invariant, "bool", "")                                                                             \
  FIELD(bool, constant_shapes, "bool", "False")                                                                        \
  FIELD(Tensor, x2, "Tensor?", "None")                                                                                 \
  FIELD(Tensor, scale_map, "Tensor?", "None")                                                                          \
  FIELD(Tensor, shift_map, "Tensor?", "None")                                                                          \
  FIELD(Tensor, amax, "Tensor(c!)?", "None")                                                                           \
  FIELD(Tensor, cache, "Tensor?", "None")                                                                              \
  FIELD(Tensor, device_scale, "Tensor?", "None")                                                                       \
  FIELD(bool, scale_map_plus_one, "bool", "False")                                                                     \
  FIELD(int64_t, return_cache, "int", "0")                                                                             \
  FIELD(std::optional<at::ScalarType>, out_dtype, "ScalarType?", "None")                                               \
  FIELD(double, out_scale, "float", "1.")                                                                              \
  FIELD(bool, normalise, "bool", "True")                                                                               \
  FIELD(bool, channels_last, "bool", "False")                                                                          \
  FIELD(bool, return_mean, "bool", "False")                                                                            \
  FIELD(integers, upsample, "int[]?", "None")                                                                          \
  FIELD(int64_t, upsampled, "int", "1")                                                                                \
  FIELD(integers, then_shift, "int[]?", "None")                                                                        \
  FIELD(text, process_group, "str", "''")                                                                              \
  FIELD(integers, place_in_group, "int[]?", "None")

namespace normshift_torch {

using text = c10::intrusive_ptr<c10::ivalue::ConstantString>;
using integers = std::vector<int64_t>;

/// Absent tensors are undefined, and absent lists empty.
struct norm_fields {
#define FIELD(type, name, ...) type name;
  NORM_FIELDS(FIELD)
#undef FIELD

  enum position : std::size_t {
#define FIELD(type, name, ...) name##_position,
    NORM_FIELDS(FIELD)
#undef FIELD
        arguments
  };

  static norm_fields read(const c10::IValue* first) {
#define FIELD(type, name, ...) field_from<type>(first[name##_position]),
    return {NORM_FIELDS(FIELD)};
#undef FIELD
  }

  /// Only an operator that `writes` its inputs may say so.
  static std::string schema(bool writes, bool has_defaults = false) {
    std::string all;
    const auto add = [&](const std::string& type, const char* name, const std::string& usual) {
      all +=
          (all.empty() ? "" : ", ") + (writes || type.find('!') == std::string::npos ? type : "Tensor?") + ' ' + name;
      if (has_defaults && !usual.empty()) all += '=' + usual;
    };
#define FIELD(type, name, in_schema, usual) add(in_schema, #name, usual);
    NORM_FIELDS(FIELD)
#undef FIELD
    return all;
  }

  template <class Field>
  static Field field_from(const c10::IValue& value) {
    if constexpr (std::is_same_v<Field, text>) {
      return value.toString();
    } else {
      return value.isNone() ? Field{} : value.to<Field>();
    }
  }
};

} // namespace normshift_torch
