// Fits a skip or a second dy to the tiles.
#pragma once

#include "matrix.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A skip that is the same throughout each plane joins the bias, and is read once for each column.
inline void take_skip_by_column(norm_request& request) {
  if (!request.touches(skip_operand)) return;
  const tensor_desc& x = request.x();
  int64_t strides = 0;
  for (int axis = 2; axis < x.rank; ++axis) strides |= stride_bytes(request, skip_operand, axis);
  const untyped_view& skip = request.operands[skip_operand];
  if (strides != 0 || skip.desc.strides[1] != 1 || element_count(x) <= x.sizes[0] * x.sizes[1]) return;
  request.channels.matrices[matrix_of<stages::skip::matrix>] = {skip.data, x.sizes[0] > 1 ? skip.desc.strides[0] : 0};
  request.bind(skip_operand, {});
}

/// Whether a kept dy is the gradient of the residual as it is.
constexpr bool sum_is_dresidual(const own_summary& own, stage_set used) {
  return ((own.relu || own.identity) && (used & map_stages) == 0) ||
         (used & set_of<stages::residual_after_activation>) != 0;
}

/// What of a sum does not stay on chip waits in an output for the second walk. Best is one that it goes to anyway.
inline void find_room_for_sum(norm_request& request) {
  const bool walks_twice = request.reduces() && request.applies() && (!request.moving || request.frozen);
  if (!request.summed || !walks_twice || request.touches(sum_operand)) return;
  const untyped_view* const operands = request.operands;
  request.keeps_sum = request.touches(dresidual_operand) && sum_is_dresidual(request.own, request.stages());
  if (request.keeps_sum) {
    request.bind(sum_operand, operands[dresidual_operand]);
    request.bind(dresidual_operand, {});
    return;
  }
  int output = result_operand;
  while (!request.writes(output) || !request.touches(output)) ++output;
  request.bind(sum_operand, operands[output]);
}

inline norm_request with_sums_for_tiles(norm_request request) {
  take_skip_by_column(request);
  find_room_for_sum(request);
  return request;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
