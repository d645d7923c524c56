// z + residual. Its gradient passes on unchanged, and is the residual's too.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct residual : detail::linear_stage {
  static constexpr auto name = "residual";
  static constexpr bool is_repeatable = true;
  struct tensor : input {
    static constexpr auto name = "residual";
  };
  struct dresidual : gradient {
    static constexpr auto name = "dresidual";
  };
  using operands = list<tensor, dresidual>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& z) {
    return z + at.load(tensor{});
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& dz) {
    at.store(dresidual{}, dz);
    return dz;
  }
};

struct residual_after_activation : residual {
  static constexpr auto name = "residual_after_activation";
  static constexpr bool is_repeatable = false; // It would store a gradient that has been through the activation.
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
