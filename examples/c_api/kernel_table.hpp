// The kernels that were built, by element type and activation. Each pair is compiled on its own, and enters itself.
#pragma once

#include "normshift_c.h"

#include <normshift/status.hpp>
#include <normshift/tensor.hpp>

#include <algorithm>
#include <limits>

namespace normshift_c {

namespace ns = normshift;

using norm_function = ns::status (*)(int call, const normshift_norm&, const normshift_norm_extras&);
using shift_function = ns::status (*)(bool backward, const normshift_shift&, const normshift_shift_extras&);

/// These take no activation, so only the identity's kernels have them.
constexpr bool is_statistics_call(int call) {
  return call == NORMSHIFT_GROUP_NORM_MOMENTS || call == NORMSHIFT_GROUP_NORM_MERGE ||
         call == NORMSHIFT_BATCH_NORM_MOMENTS || call == NORMSHIFT_BATCH_NORM_MERGE ||
         call == NORMSHIFT_VARIANCE_FROM_RSTD;
}

inline constexpr int dtype_count = NORMSHIFT_F64 + 1;
inline constexpr int activation_count = NORMSHIFT_MISH + 1;
inline norm_function norm_functions[dtype_count][activation_count] = {};
inline shift_function shift_functions[dtype_count][activation_count] = {};

/// Keeps a value that does not fit out of range, for the call to report.
inline int to_int(int64_t value) {
  return static_cast<int>(std::clamp<int64_t>(value, -1, (std::numeric_limits<int>::max)()));
}

template <class T>
ns::tensor_view<T> view_of(const normshift_tensor& tensor) {
  return {static_cast<T*>(tensor.data), ns::make_desc(tensor.rank, tensor.sizes, tensor.strides)};
}

} // namespace normshift_c
