// Walkers say which elements a thread touches at each step. Each has:
//
//   elements, columns        how many elements a step takes, and in how many columns they lie
//   locate(step)             a `place`
//   offset(operand, place)   of the first element, in bytes
//   valid(place)             a bit for each element that belongs to the thread
//
// Those that take packs also have `broadcast_index(operand, place)`, of the one element that stands for the whole pack.
#pragma once

#include "../tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The operands' layouts as one table. The parameters have them apart, in the order in which they are needed.
class operand_layouts {
public:
  NORMSHIFT_DEVICE explicit operand_layouts(const norm_parameters& parameters)
      : x_(parameters.x), result_(parameters.result), dy_(parameters.dy), rare_(parameters.rare_operands) {}

  NORMSHIFT_DEVICE const packed_layout& operator[](operand which) const {
    if (which == x_operand) return x_;
    if (which == result_operand) return result_;
    return which == dy_operand ? dy_ : rare(which).layout;
  }

  NORMSHIFT_DEVICE const rare_operand& rare(operand which) const { return rare_[which - first_rare_operand]; }

private:
  const packed_layout &x_, &result_, &dy_;
  const rare_operand* rare_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
