// Walkers say which elements a thread touches at each step. Each has:
//
//   parameters_type, record  what the host tells it: once, and for each operand
//   elements, columns        how many elements a step takes, and in how many columns they lie
//   locate(step)             a `place`
//   offset(operand, place)   of the first element, in bytes
//   valid(place)             a bit for each element that belongs to the thread
//
// Those that take packs also have `base(operand)`, and `broadcast_index(operand, place)` of the one element that stands
// for the whole pack.
#pragma once

#include "../tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The second tensor of a join counts its channels from there.
template <class Index>
NORMSHIFT_DEVICE division<Index> column_in(int which, const division<Index>& column, const int64_t& join) {
  if (which != x2_operand && which != dx2_operand) return column;
  return {column.quotient, larger<Index>(column.remainder - static_cast<Index>(join), 0)};
}

/// The packed operands' layouts as one table. The parameters have them apart, in the order in which they are needed.
class operand_layouts {
public:
  template <class Walker>
  NORMSHIFT_DEVICE explicit operand_layouts(const tile_launch<Walker>& launch)
      : records(launch.records), x_(launch.parameters.x), result_(launch.parameters.result), dy_(launch.parameters.dy) {
  }

  NORMSHIFT_DEVICE const packed_layout& operator[](operand which) const {
    if (which == x_operand) return x_;
    if (which == result_operand) return result_;
    return which == dy_operand ? dy_ : records[which].layout;
  }

  operand_records<packed_record> records;

private:
  const packed_layout &x_, &result_, &dy_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
