// x + skip. The gradient of the skip is dx.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct skip : detail::linear_stage {
  static constexpr auto name = "skip";
  struct tensor : detail::tensor_operand<detail::operand_access::first_walk, detail::operand_access::none> {
    static constexpr auto name = "skip";
  };
  /// Takes the tensor's place if that is the same throughout each plane.
  struct matrix : detail::matrix_operand {
    static constexpr auto name = "skip";
  };
  using operands = list<tensor, matrix>;

  template <class At, class Real>
  NORMSHIFT_DEVICE static void fold(const At& at, detail::channel_terms<Real>& terms) {
    terms.addend = terms.addend + at.load(matrix{});
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& x) {
    return x + at.load(tensor{});
  }
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
