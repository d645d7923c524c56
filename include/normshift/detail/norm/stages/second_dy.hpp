// y has two users, whose gradients add up.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct second_dy : detail::linear_stage {
  static constexpr auto name = "second_dy";
  struct dy2 : detail::tensor_operand<detail::operand_access::none, detail::operand_access::first_walk> {
    static constexpr auto name = "dy2";
  };
  using operands = list<dy2>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& dy) {
    return dy + at.load(dy2{});
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
