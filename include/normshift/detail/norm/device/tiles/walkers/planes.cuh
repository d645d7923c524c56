// Channels-first: a thread owns one column, and takes a pack of its rows at a time. A plane such as 7x7 starts and ends
// inside a pack. It is still read in aligned packs, with the ends masked.
#pragma once

#include "walker.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
class planes_walker {
public:
  using element = T;
  using index = int;
  using parameters_type = norm_parameters;
  using record = packed_record;
  struct place {
    uint32_t row;
    uint32_t plane;
  };
  static constexpr walker_kind kind = walker_kind::planes;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE planes_walker(const tile_launch<planes_walker>& launch, const block_tile<planes_walker>& tile)
      : operands_(launch), plane_(launch.parameters.plane), skew_(launch.parameters.skew),
        gap_samples_(launch.parameters.gap_rows[0]), features_(tile.features), needs_(launch.parameters.needs.features),
        row_step_(tile.extents.row_step), join_(launch.parameters.join), column_(tile.own_column()),
        first_row_(static_cast<uint32_t>(tile.first_row())) {}

  NORMSHIFT_DEVICE place locate(int step) const {
    const uint32_t row = first_row_ + static_cast<uint32_t>(step) * static_cast<uint32_t>(row_step_);
    return {row, quotient(row, plane_.packs)};
  }

  NORMSHIFT_DEVICE uint32_t valid(place at) const {
    constexpr uint32_t all = (1U << elements) - 1;
    const int pack = pack_in_plane(at);
    const int left = lead(at) + plane_.elements - pack * elements;
    return (pack == 0 ? all << lead(at) : all) & ((1U << clamped(left, 0, elements)) - 1);
  }

  /// Whether no plane starts or ends inside any of the four packs that share a word of the ReLU mask with this one.
  NORMSHIFT_DEVICE bool has_whole_mask_word(place at) const {
    if ((rarely_read(needs_) & feature::ragged) == 0) return true;
    const auto packs_before = static_cast<int>(offset(x_operand, at) / pack_bytes % 4);
    const int first = (pack_in_plane(at) - packs_before) * elements - lead(at);
    return first >= 0 && first + 4 * elements <= plane_.elements;
  }

  NORMSHIFT_DEVICE char* base(operand which) const { return operands_[which].base; }

  NORMSHIFT_DEVICE uint64_t offset(operand which, place at) const {
    const packed_layout& layout = operands_[which];
    // With so many operands there are no registers to keep the rare ones' tops in from step to step.
    const bool is_crowded =
        count_bits(static_cast<uint32_t>(features_.possible & all_operands)) > 6 && which >= first_rare_operand;
    const division<int> column = {is_crowded ? hidden_from_optimiser(column_.quotient) : column_.quotient,
                                  is_crowded ? hidden_from_optimiser(column_.remainder) : column_.remainder};
    const auto top =
        static_cast<uint32_t>(column_top(layout, column_in(which, column, join_)) / elements) + gaps_before(which);
    const uint32_t carried = features_.has(feature::skewed_planes) ? skewed_start(at) / elements : 0;
    return uint64_t{top + at.row + at.plane * layout.row_stride + carried} * pack_bytes;
  }

  NORMSHIFT_DEVICE uint32_t broadcast_index(operand which, place at) const {
    return static_cast<uint32_t>(column_top(operands_[which], column_)) + at.plane * operands_[which].row_stride;
  }

private:
  /// Elements from a tensor's start to the top of a column.
  NORMSHIFT_DEVICE static uint64_t column_top(const packed_layout& layout, const division<int>& column) {
    return uint64_t{static_cast<uint32_t>(column.quotient)} * layout.sample_stride +
           uint64_t{static_cast<uint32_t>(column.remainder)} * layout.column_stride;
  }
  /// In packs.
  NORMSHIFT_DEVICE uint32_t gaps_before(operand which) const {
    if (!features_.has(feature::sample_gaps)) return 0;
    return quotient(static_cast<uint32_t>(column_.quotient), gap_samples_) * operands_.records[which].gaps[0];
  }
  NORMSHIFT_DEVICE int pack_in_plane(place at) const {
    return static_cast<int>(at.row - at.plane * plane_.packs.value);
  }
  /// The elements of a plane's first pack that come before the plane.
  NORMSHIFT_DEVICE int lead(place at) const {
    const auto top = static_cast<uint32_t>(column_top(operands_[x_operand], column_));
    return static_cast<int>((features_.has(feature::skewed_planes) ? skewed_start(at) : top) % elements);
  }
  /// The same before whole packs are carried over into the offset.
  NORMSHIFT_DEVICE uint32_t skewed_start(place at) const {
    return static_cast<uint32_t>(column_top(operands_[x_operand], column_) % elements) + skew_.lead +
           at.plane * skew_.skew;
  }

  operand_layouts operands_;
  const plane_shape& plane_;
  const plane_skew& skew_;
  const divisor<uint32_t>& gap_samples_;
  const launch_features& features_;
  const feature_set& needs_;
  const int& row_step_;
  const int64_t& join_;
  division<int> column_;
  uint32_t first_row_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
