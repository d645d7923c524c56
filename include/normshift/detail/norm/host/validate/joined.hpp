// Tensors that are given in two parts along their channels.
#pragma once

#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Checks each part, and then gives it the sizes of the whole, as every other operand has. Only `part_of` knows better.
NORMSHIFT_COLD inline status join_parts(norm_request& request) {
  argument_checker check;
  untyped_view* const operands = request.operands;
  check.require(!request.touches(dx2_operand) || request.touches(result_operand), "dx2 is given but dx is null");
  check.require(!request.touches(x2_operand) || request.relu_mask == nullptr, "relu_mask cannot be combined with x2");
  for (const auto& [first, second] : {std::pair{x_operand, x2_operand}, std::pair{result_operand, dx2_operand}}) {
    if (!request.touches(second)) continue;
    const named_view front = {request.name_of(first), &operands[first]};
    const named_view back = {request.name_of(second), &operands[second]};
    check.tensor(front, front, 2, request.element_bytes);
    untyped_view model = operands[first];
    int64_t& channels = model.desc.sizes[1];
    channels = operands[second].desc.sizes[1];
    check.tensor(back, {front.name, &model}, 2, request.element_bytes);
    const int64_t join = operands[first].desc.sizes[1];
    check.require(join > 0 && channels > 0, "%s and %s must each have a channel", front.name, back.name);
    check.require(request.join == 0 || request.join == join, "dx.sizes[1] (%lld) must equal x.sizes[1] (%lld)",
                  printable(join), printable(request.join));
    if (!check.ok()) break;
    request.join = join;
    operands[first].desc.sizes[1] = operands[second].desc.sizes[1] = join + channels;
  }
  return check.result();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
