// x and dx as two tensors each, joined along the channels. No value changes: a thread whose channels lie past the join
// takes the second tensor wherever it would have taken the first.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct join : stage {
  static constexpr auto name = "join";
  struct x2 : detail::tensor_operand<detail::operand_access::rest_of_x, detail::operand_access::rest_of_x> {
    static constexpr auto name = "x2";
  };
  struct dx2 : detail::tensor_operand<detail::operand_access::none, detail::operand_access::rest_of_result> {
    static constexpr auto name = "dx2";
  };
  using operands = list<x2, dx2>;
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
