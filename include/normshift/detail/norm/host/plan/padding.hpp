// A padded tensor is its interior, which the norm takes as a view, and its border.
#pragma once

#include "batch_parts.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `border` must outlive the result.
inline norm_request without_padding(norm_request request, pending_border& border) {
  const int last = request.x().rank - 1;
  border = {request.padding.before[last - 2], request.padding.after[last - 2], request.padding.mode};
  const bool has_dense_rows = request.x().sizes[last] > 1 && request.operands[result_operand].desc.strides[last] == 1;
  const bool is_plain = !request.format && (last > 2 || request.cached_frames == 0);
  if (!request.backward && has_dense_rows && is_plain && border.before + border.after > 0) request.border = &border;
  for (int which = 0; which < operand_count; ++which) {
    if (!request.is_padded(which) || !request.touches(which)) continue;
    untyped_view& view = request.operands[which];
    for (int axis = 2; axis < view.desc.rank; ++axis) {
      view.desc.sizes[axis] = request.x().sizes[axis];
      if (request.elements() > 0)
        advance(view.data, request.padding.before[axis - 2] * view.desc.strides[axis] * request.bytes_of(which));
    }
  }
  request.padding = {};
  return request;
}

/// The backward that is left once dy and dy2 have been folded into dx.
inline norm_request after_folding(norm_request request) {
  request.bind(dy_operand, request.operands[result_operand]);
  request.bind(dy2_operand, {});
  request.summed = false;
  request.padding = {};
  return request;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
