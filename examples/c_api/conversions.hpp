// What the norms and the shift both take from the C structs.
#pragma once

#include "normshift_c.h"

#include <normshift/jit.hpp>

namespace normshift_c {

namespace ns = normshift;
namespace jit = ns::jit;

/// Keeps a value that does not fit out of range, for the call to report.
inline int to_int(int64_t value) {
  return static_cast<int>(std::clamp<int64_t>(value, -1, (std::numeric_limits<int>::max)()));
}

template <class Void>
ns::tensor_view<Void> view_of(const normshift_tensor& tensor) {
  return {tensor.data, ns::make_desc(tensor.rank, tensor.sizes, tensor.strides)};
}

inline ns::tensor_view<const void> upsampled_view(const normshift_tensor& tensor, const int32_t (&factors)[3]) {
  ns::tensor_view<const void> view = view_of<const void>(tensor);
  for (int axis = 0; axis < 3 && tensor.rank != 0; ++axis)
    view.desc = ns::upsampled(view.desc, axis, factors[axis] == 0 ? 1 : factors[axis]);
  return view;
}

/// Of any value but NORMSHIFT_AS_X.
inline ns::number_format format_of(int32_t format) {
  return static_cast<ns::number_format>(to_int(int64_t{format} - NORMSHIFT_TO_F16));
}

/// C numbers the types and the activations as C++ does.
inline jit::config config_of(int32_t dtype, int32_t activation, const double* negative_slope) {
  const auto function = static_cast<jit::activation>(activation);
  return {static_cast<jit::element_type>(dtype), false,
          negative_slope == nullptr ? jit::function(function) : jit::function(function, *negative_slope)};
}

} // namespace normshift_c
