// The kernels that were built, by element type and activation. Each pair is compiled on its own, and enters itself.
#pragma once

#include "normshift_c.h"

#include <normshift/status.hpp>
#include <normshift/tensor.hpp>

namespace normshift_c {

namespace ns = normshift;

enum class norm_call {
  group_forward,
  group_backward,
  forward,
  inference,
  backward,
  moments,
  merge,
  apply,
  backward_reduce,
  backward_apply
};

using norm_function = ns::status (*)(norm_call, const normshift_norm&);
using shift_function = ns::status (*)(bool backward, const normshift_shift&);

inline constexpr int dtype_count = NORMSHIFT_F64 + 1;
inline constexpr int activation_count = NORMSHIFT_MISH + 1;
inline norm_function norm_functions[dtype_count][activation_count] = {};
inline shift_function shift_functions[dtype_count] = {};

template <class T>
ns::tensor_view<T> view_of(const normshift_tensor& tensor) {
  return {static_cast<T*>(tensor.data), ns::make_desc(tensor.rank, tensor.sizes, tensor.strides)};
}

} // namespace normshift_c
