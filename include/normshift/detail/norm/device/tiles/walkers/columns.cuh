// Channels-last: a thread owns one pack of neighbouring columns, and takes it from row after row.
#pragma once

#include "walker.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
class columns_walker {
public:
  using element = T;
  using index = int;
  using parameters_type = norm_parameters;
  using record = packed_record;
  using place = uint32_t;
  static constexpr walker_kind kind = walker_kind::columns;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = elements;

  template <class Walker>
  NORMSHIFT_DEVICE columns_walker(const tile_launch<Walker>& launch, const block_tile<Walker>& tile)
      : operands_(launch), features_(tile.features), row_step_(tile.extents.row_step),
        gap_rows_(launch.parameters.gap_rows), last_row_(launch.parameters.last_row), join_(launch.parameters.join),
        column_(tile.own_column()), first_row_(static_cast<uint32_t>(tile.first_row())) {}

  NORMSHIFT_DEVICE place locate(int step) const { return static_cast<uint32_t>(step); }
  NORMSHIFT_DEVICE uint32_t valid(place step) const {
    if (!features_.has(feature::short_row) || row_at(step) != last_row_.number) return (1U << elements) - 1;
    return (1U << clamped(rarely_read(last_row_).columns - column_.remainder, 0, elements)) - 1;
  }
  NORMSHIFT_DEVICE bool has_whole_mask_word(place /*step*/) const { return true; }

  NORMSHIFT_DEVICE char* base(operand which) const { return operands_[which].base; }

  NORMSHIFT_DEVICE uint64_t offset(operand which, place step) const {
    const packed_layout& layout = operands_[which];
    const uint32_t top = static_cast<uint32_t>(column_.quotient) * (layout.sample_stride / elements) +
                         static_cast<uint32_t>(column_in(which, column_, join_).remainder) / elements;
    if (features_.uses(set_of<stages::upsampling>)) return uint64_t{top + axis_by_axis(which, step)} * pack_bytes;
    const uint32_t first = top + first_row_ * layout.row_stride;
    return uint64_t{first + step * layout.step_stride + gaps_before(which, row_at(step))} * pack_bytes;
  }

  NORMSHIFT_DEVICE uint32_t broadcast_index(operand which, place /*step*/) const {
    return static_cast<uint32_t>(column_.quotient) * operands_[which].sample_stride;
  }

protected:
  /// In packs.
  NORMSHIFT_DEVICE uint32_t gaps_before(operand which, uint32_t row) const {
    if (!features_.has(feature::row_gaps)) return 0;
    uint32_t packs = 0;
    unrolled<max_row_axes - 1>([&](int i) { packs += quotient(row, gap_rows_[i]) * operands_.records[which].gaps[i]; });
    return packs;
  }

  operand_layouts operands_;
  const launch_features& features_;
  const int& row_step_;

private:
  NORMSHIFT_DEVICE uint32_t row_at(place step) const { return first_row_ + step * static_cast<uint32_t>(row_step_); }

  /// The packs from the top of the column, for operands that may repeat along any axis.
  NORMSHIFT_DEVICE uint32_t axis_by_axis(operand which, place step) const {
    const packed_record& own = operands_.records[which];
    uint32_t rest = row_at(step);
    uint32_t packs = 0;
    unrolled<max_row_axes>([&](int axis) {
      const division<uint32_t> at =
          axis + 1 < max_row_axes ? divide(rest, gap_rows_[axis]) : division<uint32_t>{0, rest};
      packs += (at.remainder >> own.repeats[axis]) * (axis == 0 ? operands_[which].row_stride : own.gaps[axis - 1]);
      rest = at.quotient;
    });
    return packs;
  }

  const divisor<uint32_t>* gap_rows_;
  const short_row& last_row_;
  const int64_t& join_;
  division<int> column_;
  uint32_t first_row_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
