// Has x + skip + bias rounded, and kept as `sum`. The gradient of its other use joins dx.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct sum : detail::linear_stage {
  static constexpr auto name = "sum";
  struct dsum : detail::tensor_operand<detail::operand_access::none, detail::operand_access::second_walk> {
    static constexpr auto name = "dsum";
  };
  using operands = list<dsum>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& dx) {
    return dx + at.load(dsum{});
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
