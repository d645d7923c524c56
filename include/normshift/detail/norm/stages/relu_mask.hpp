// Notes where ReLU's input is positive. Backward then takes this stage in place of ReLU, and needs no residual.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct relu_mask : detail::linear_stage {
  static constexpr auto name = "relu_mask";
  static constexpr bool is_repeatable = true;
  using operands = list<detail::mask_operand>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& z) {
    at.store_mask(z.positive());
    return z;
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& dz) {
    return dz.only(at.load_mask());
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
