// x + bias[n, c]
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct bias : detail::linear_stage {
  static constexpr auto name = "bias";
  struct matrix : detail::matrix_operand {
    static constexpr auto name = "bias";
  };
  struct dbias : detail::plane_sum<detail::of_addend> {
    static constexpr auto name = "dbias";
  };
  using operands = list<matrix, dbias>;

  template <class At, class Real>
  NORMSHIFT_DEVICE static void fold(const At& at, detail::channel_terms<Real>& terms) {
    terms.addend = at.load(matrix{});
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
