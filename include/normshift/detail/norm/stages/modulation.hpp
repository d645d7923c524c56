// z * (1 + scale[n, c]) + shift[n, c]
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct modulation : detail::linear_stage {
  static constexpr auto name = "modulation";
  struct scale : detail::matrix_operand {
    static constexpr auto name = "scale";
  };
  struct shift : detail::matrix_operand {
    static constexpr auto name = "shift";
  };
  struct dscale : detail::plane_sum<detail::of_gain> {
    static constexpr auto name = "dscale";
  };
  struct dshift : detail::plane_sum<detail::of_offset> {
    static constexpr auto name = "dshift";
  };
  using operands = list<scale, shift, dscale, dshift>;

  template <class At, class Real>
  NORMSHIFT_DEVICE static void fold(const At& at, detail::channel_terms<Real>& terms) {
    terms.gain = at.load(scale{}) + 1;
    terms.offset = at.load(shift{});
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
