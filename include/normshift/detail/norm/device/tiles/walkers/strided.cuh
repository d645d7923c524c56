// Any strides: a thread owns one column, and takes a line of it at a time, which is up to a pack's worth of neighbours
// along one row axis.
#pragma once

#include "walker.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
class strided_walker {
public:
  using element = T;
  using index = int64_t;
  using parameters_type = strided_parameters;
  using record = strided_record;
  struct place {
    registers<uint32_t, max_row_axes> along;
    uint32_t high; ///< The upper half of the index along the longest axis. No other can need one.
    bool is_last;
  };
  static constexpr walker_kind kind = walker_kind::strided;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE strided_walker(const tile_launch<strided_walker>& launch, const block_tile<strided_walker>& tile)
      : layout_(launch.parameters.strided), records_(launch.records), features_(tile.features),
        join_(launch.parameters.join), column_(tile.own_column()), first_row_(tile.first_row()) {
    // Or the compiler works them out again in each step.
    unrolled<first_rare_operand>([&](int which) { tops_[which] = hidden_from_optimiser(top_of(which)); });
  }

  NORMSHIFT_DEVICE place locate(int step) const {
    const uint32_t row = static_cast<uint32_t>(first_row_) + step * static_cast<uint32_t>(layout_.extents.row_step);
    const division<uint32_t> first = divide(row, layout_.row_sizes[0]);
    place at = {
        {{first.remainder, first.quotient}}, 0, first.remainder == layout_.last_line || row >= layout_.first_last_row};
    if (!features_.has(feature::deep_rows)) return at;
    if (features_.has(feature::wide_rows)) return locate_wide(first_row_ + step * layout_.extents.row_step);
    unrolled<max_row_axes - 2>([&](int i) {
      const division<uint32_t> split = divide(at.along[i + 1], layout_.row_sizes[i + 1]);
      at.along[i + 1] = split.remainder, at.along[i + 2] = split.quotient;
    });
    return at;
  }

  NORMSHIFT_DEVICE uint32_t valid(const place& at) const {
    return at.is_last ? layout_.last_valid : (1U << elements) - 1;
  }

  NORMSHIFT_DEVICE uint64_t offset(operand which, const place& at) const {
    const auto term = [&](int axis) {
      const operand_layout& layout = records_[which].layout;
      const int repeat_log2 = features_.uses(set_of<stages::upsampling>) ? layout.repeats[axis] : 0;
      return (at.along[axis] >> repeat_log2) * static_cast<uint64_t>(layout.row_strides[axis]);
    };
    const uint64_t bytes =
        static_cast<uint64_t>(which < first_rare_operand ? tops_[which] : top_of(which)) + term(0) + term(1);
    if (!features_.has(feature::deep_rows)) return bytes;
    static_assert(max_row_axes == 4);
    return bytes + term(2) + term(3) + (uint64_t{at.high * records_[which].longest_stride} << 32);
  }

private:
  /// Bytes from a tensor's start to the top of the thread's column.
  NORMSHIFT_DEVICE int64_t top_of(int which) const {
    const operand_layout& layout = records_[which].layout;
    return column_.quotient * layout.sample_stride + column_in(which, column_, join_).remainder * layout.column_stride;
  }

  NORMSHIFT_DEVICE place locate_wide(int64_t row) const {
    place at = {};
    // Each index comes in at the end, since registers cannot be indexed.
    NORMSHIFT_NO_UNROLL
    for (int axis = 0; axis < max_row_axes; ++axis) {
      const divisor<uint64_t> size = element_of(layout_.wide_row_sizes, axis);
      const division<int64_t> split = divide(row, size);
      if (axis == 0) at.is_last = static_cast<uint64_t>(split.remainder) + 1 == size.value;
      at.along = {{at.along[1], at.along[2], at.along[3], static_cast<uint32_t>(split.remainder)}};
      at.high |= static_cast<uint32_t>(split.remainder >> 32);
      row = split.quotient;
    }
    return at;
  }

  const strided_layout& layout_;
  operand_records<strided_record> records_;
  const launch_features& features_;
  const int64_t& join_;
  division<int64_t> column_;
  int64_t first_row_;
  registers<int64_t, first_rare_operand> tops_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
