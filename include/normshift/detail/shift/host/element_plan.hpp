// Shift for any strides: a thread for each element.
#pragma once

#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline shift_element_plan plan_element_shift(const shift_request& request, const shift_geometry& geometry) {
  shift_element_plan plan;
  plan.elements = element_count(request.source.desc);
  plan.blocks = (std::min)(ceil_div(plan.elements, shift_element_plan::threads), int32_limit);
  sort_by_target_stride(geometry, plan.axes);
  for (int i = 0; i < max_rank; ++i) plan.sizes[i] = make_divisor<uint64_t>(geometry.sizes[plan.axes[i]]);
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
