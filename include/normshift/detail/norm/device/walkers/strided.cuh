// Any strides: a thread takes single elements wherever they lie. A step has several, evenly spread along the innermost
// row axis, so that their loads are in flight together and they share one division.
#pragma once

#include "walker.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
class strided_walker {
public:
  using element = T;
  using index = int64_t;
  using place = registers<int64_t, max_row_axes>;
  static constexpr walker_kind kind = walker_kind::strided;
  static constexpr int elements = strided_step_elements(sizeof(T));
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE strided_walker(const norm_parameters& parameters, const block_tile<strided_walker>& tile)
      : layout_(parameters.strided), column_(tile.own_column()), first_row_(tile.first_row()) {}

  NORMSHIFT_DEVICE place locate(int step) const {
    place at = {{first_row_ + step * layout_.extents.row_step}};
    unrolled<max_row_axes - 1>([&](int axis) {
      if (axis + 1 >= layout_.row_axes) return;
      const division<int64_t> split = divide(at[axis], layout_.row_sizes[axis]);
      at[axis] = split.remainder;
      at[axis + 1] = split.quotient;
    });
    return at;
  }

  NORMSHIFT_DEVICE uint32_t valid(const place& at) const {
    const divisor<uint64_t>& spacing = layout_.row_sizes[0];
    const int64_t left = layout_.run_elements - at[0];
    if (left > (elements - 1) * static_cast<int64_t>(spacing.value)) return (1U << elements) - 1;
    return (2U << quotient(left - 1, spacing)) - 1;
  }

  /// From one element of a step to the next, in bytes.
  NORMSHIFT_DEVICE uint64_t spacing(operand which) const { return layout_.element_spacings[which]; }

  NORMSHIFT_DEVICE uint64_t offset(operand which, const place& at) const {
    const operand_layout& layout = layout_.operands[which];
    const int64_t* strides = layout.row_strides;
    int64_t bytes =
        column_.quotient * layout.sample_stride + column_.remainder * layout.column_stride + at[0] * strides[0];
    bytes += at[1] * strides[1];
    // A loop keeps the compiler from holding these rarely used strides of every operand in registers.
    static_assert(max_row_axes == 4);
    NORMSHIFT_NO_UNROLL
    for (int axis = 2; axis < layout_.row_axes; ++axis) bytes += (axis == 2 ? at[2] : at[3]) * strides[axis];
    return static_cast<uint64_t>(bytes);
  }

private:
  const strided_layout& layout_;
  division<int64_t> column_;
  int64_t first_row_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
