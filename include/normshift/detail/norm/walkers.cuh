// Walkers say which elements a thread touches at each step. Each has:
//
//   elements, columns        how many elements a step takes, and in how many columns they lie
//   locate(step)             a `place`
//   offset(operand, place)   of the first element, in bytes
//   valid(place)             a bit for each element that belongs to the thread
#pragma once

#include "tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The sample and the position of a thread's first column.
template <class Walker>
NORMSHIFT_DEVICE auto own_column(const tile<Walker>& share) {
  return share.split(share.own_unit() * Walker::columns);
}

/// Elements from a tensor's start to the top of a column.
NORMSHIFT_DEVICE uint64_t column_top(const packed_layout& layout, division<int> column) {
  return uint64_t{static_cast<uint32_t>(column.quotient)} * layout.sample_stride +
         uint64_t{static_cast<uint32_t>(column.remainder)} * layout.column_stride;
}

template <class T>
class columns_walker {
public:
  using element = T;
  using index = int;
  using place = uint32_t;
  static constexpr walker_kind kind = walker_kind::columns;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = elements;

  NORMSHIFT_DEVICE explicit columns_walker(const tile<columns_walker>& share)
      : parameters_(share.parameters), column_(own_column(share)),
        first_row_(static_cast<uint32_t>(share.first_row())) {}

  NORMSHIFT_DEVICE place locate(int step) const { return static_cast<uint32_t>(step); }
  NORMSHIFT_DEVICE uint32_t valid(place /*step*/) const { return (1U << elements) - 1; }
  NORMSHIFT_DEVICE bool has_whole_mask_word(place /*step*/) const { return true; }

  NORMSHIFT_DEVICE uint64_t offset(operand which, place step) const {
    const packed_layout& layout = layout_of(parameters_, which);
    const uint32_t first = static_cast<uint32_t>(column_.quotient) * (layout.sample_stride / elements) +
                           static_cast<uint32_t>(column_.remainder) / elements + first_row_ * layout.row_stride;
    return uint64_t{first + step * layout.step_stride} * pack_bytes;
  }

private:
  const norm_parameters& parameters_;
  division<int> column_;
  uint32_t first_row_;
};

/// A plane such as 7x7 starts and ends inside a pack. It is still read in aligned packs, with the ends masked.
template <class T>
class planes_walker {
public:
  using element = T;
  using index = int;
  struct place {
    uint32_t row;
    uint32_t plane;
  };
  static constexpr walker_kind kind = walker_kind::planes;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE explicit planes_walker(const tile<planes_walker>& share)
      : parameters_(share.parameters), column_(own_column(share)),
        first_row_(static_cast<uint32_t>(share.first_row())) {}

  NORMSHIFT_DEVICE place locate(int step) const {
    const uint32_t row = first_row_ + static_cast<uint32_t>(step) * static_cast<uint32_t>(parameters_.extents.row_step);
    return {row, quotient(row, parameters_.plane_packs)};
  }

  NORMSHIFT_DEVICE uint32_t valid(place at) const {
    constexpr uint32_t all = (1U << elements) - 1;
    const int pack = pack_in_plane(at);
    const int left = lead() + parameters_.plane_elements - pack * elements;
    return (pack == 0 ? all << lead() : all) & ((1U << clamped(left, 0, elements)) - 1);
  }

  /// Whether no plane starts or ends inside any of the four packs that share a word of the ReLU mask with this one.
  NORMSHIFT_DEVICE bool has_whole_mask_word(place at) const {
    if (!rarely_read(parameters_.stages).ragged) return true;
    const auto packs_before = static_cast<int>(offset(x_operand, at) / pack_bytes % 4);
    const int first = (pack_in_plane(at) - packs_before) * elements - lead();
    return first >= 0 && first + 4 * elements <= parameters_.plane_elements;
  }

  NORMSHIFT_DEVICE uint64_t offset(operand which, place at) const {
    const packed_layout& layout = layout_of(parameters_, which);
    const auto top = static_cast<uint32_t>(column_top(layout, column_) / elements);
    return uint64_t{top + at.row + at.plane * layout.row_stride} * pack_bytes;
  }

private:
  NORMSHIFT_DEVICE int pack_in_plane(place at) const {
    return static_cast<int>(at.row - at.plane * parameters_.plane_packs.value);
  }
  /// The elements of a plane's first pack that come before the plane.
  NORMSHIFT_DEVICE int lead() const { return static_cast<int>(column_top(parameters_.x, column_) % elements); }

  const norm_parameters& parameters_;
  division<int> column_;
  uint32_t first_row_;
};

/// Takes single elements wherever they lie. A step has several, evenly spread along the innermost row axis, so that
/// their loads are in flight together and they share one division.
template <class T>
class strided_walker {
public:
  using element = T;
  using index = int64_t;
  using place = registers<int64_t, max_row_axes>;
  static constexpr walker_kind kind = walker_kind::strided;
  static constexpr int elements = strided_step_elements(sizeof(T));
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE explicit strided_walker(const tile<strided_walker>& share)
      : parameters_(share.parameters), column_(own_column(share)), first_row_(share.first_row()) {}

  NORMSHIFT_DEVICE place locate(int step) const {
    place at = {{first_row_ + step * parameters_.strided.extents.row_step}};
    unrolled<max_row_axes - 1>([&](int axis) {
      if (axis + 1 >= parameters_.strided.row_axes) return;
      const division<int64_t> split = divide(at[axis], parameters_.strided.row_sizes[axis]);
      at[axis] = split.remainder;
      at[axis + 1] = split.quotient;
    });
    return at;
  }

  NORMSHIFT_DEVICE uint32_t valid(const place& at) const {
    const divisor<uint64_t>& spacing = parameters_.strided.row_sizes[0];
    const int64_t left = parameters_.strided.run_elements - at[0];
    if (left > (elements - 1) * static_cast<int64_t>(spacing.value)) return (1U << elements) - 1;
    return (2U << quotient(left - 1, spacing)) - 1;
  }

  /// From one element of a step to the next, in bytes.
  NORMSHIFT_DEVICE uint64_t spacing(operand which) const { return parameters_.strided.element_spacings[which]; }

  NORMSHIFT_DEVICE uint64_t offset(operand which, const place& at) const {
    const operand_layout& layout = parameters_.strided.operands[which];
    const int64_t* strides = layout.row_strides;
    int64_t bytes =
        column_.quotient * layout.sample_stride + column_.remainder * layout.column_stride + at[0] * strides[0];
    bytes += at[1] * strides[1];
    // A loop keeps the compiler from holding these rarely used strides of every operand in registers.
    static_assert(max_row_axes == 4);
    NORMSHIFT_NO_UNROLL
    for (int axis = 2; axis < parameters_.strided.row_axes; ++axis)
      bytes += (axis == 2 ? at[2] : at[3]) * strides[axis];
    return static_cast<uint64_t>(bytes);
  }

private:
  const norm_parameters& parameters_;
  division<int64_t> column_;
  int64_t first_row_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
