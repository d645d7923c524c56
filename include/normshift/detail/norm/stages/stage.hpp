// What a stage is made of. The kernels know these kinds of operand, and no stage.
#pragma once

#include "../../core/type_list.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class operand_access {
  none,
  both_walks,  ///< Read for the statistics and again for the result, so it is kept on chip in between.
  first_walk,  ///< Read once, in the first walk that the call has.
  second_walk, ///< Read for the result only.
  written,
  rest_of_x,      ///< Has the channels past a join, and is read as x is.
  rest_of_result, ///< Likewise, and is written.
};

struct any_tensor {};

/// A tensor with the shape of x.
template <operand_access Forward, operand_access Backward>
struct tensor_operand : any_tensor {
  static constexpr operand_access forward = Forward;
  static constexpr operand_access backward = Backward;
};

/// A bit for each element, which forward writes and backward reads.
struct mask_operand {};

/// An [N, C] input. It reads as 0 if the call lacks it.
struct matrix_operand {};

/// What the matrices of all stages come to, for one channel of one sample: norm(x + addend) * gain + offset. Tiles work
/// that out once for each plane, so that such a stage costs an element nothing.
template <class Real>
struct channel_terms {
  Real addend, gain, offset;
};

/// An [N, C] gradient is a sum over each plane. These are those of the three terms.
enum plane_sum_kind : int { of_gain, of_offset, of_addend, plane_sum_kinds };

template <plane_sum_kind Kind>
struct plane_sum {};

} // namespace detail

/// The base of a stage. <normshift/stages.cuh> says how to write one.
struct stage {
  using input = detail::tensor_operand<detail::operand_access::second_walk, detail::operand_access::both_walks>;
  using gradient = detail::tensor_operand<detail::operand_access::none, detail::operand_access::written>;
  template <class... Operands>
  using list = detail::type_list<Operands...>;
  using operands = list<>;

  static constexpr bool is_linear = false;
  /// Whether a gradient that passes through it twice comes out as after once.
  static constexpr bool is_repeatable = false;
};

namespace detail {

/// A stage whose gradient does not depend on its input, so that backward need not work that out again. It hides those
/// of these functions that do something in it.
struct linear_stage : stage {
  static constexpr bool is_linear = true;

  template <class At, class Real>
  NORMSHIFT_DEVICE static void fold(const At& /*at*/, channel_terms<Real>& /*terms*/) {}
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& /*at*/, const Values& z) {
    return z;
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& /*at*/, const Values& dz) {
    return dz;
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
