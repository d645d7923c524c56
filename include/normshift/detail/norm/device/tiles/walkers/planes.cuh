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
  struct place {
    uint32_t row;
    uint32_t plane;
  };
  static constexpr walker_kind kind = walker_kind::planes;
  static constexpr int elements = pack_elements<T>;
  static constexpr int columns = 1;

  NORMSHIFT_DEVICE planes_walker(const norm_parameters& parameters, const block_tile<planes_walker>& tile)
      : operands_(parameters), plane_(parameters.plane), skew_(parameters.skew), gaps_(parameters.row_gaps),
        features_(tile.features), needs_(parameters.needs), row_step_(tile.extents.row_step),
        column_(tile.own_column()), first_row_(static_cast<uint32_t>(tile.first_row())) {}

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

  NORMSHIFT_DEVICE uint64_t offset(operand which, place at) const {
    const packed_layout& layout = operands_[which];
    const auto top = static_cast<uint32_t>(column_top(layout) / elements) + gaps_before(which);
    const uint32_t carried = features_.has(feature::skewed_planes) ? skewed_start(at) / elements : 0;
    return uint64_t{top + at.row + at.plane * layout.row_stride + carried} * pack_bytes;
  }

  NORMSHIFT_DEVICE uint32_t broadcast_index(operand which, place at) const {
    return static_cast<uint32_t>(column_top(operands_[which])) + at.plane * operands_[which].row_stride;
  }

private:
  /// Elements from a tensor's start to the top of the thread's column.
  NORMSHIFT_DEVICE uint64_t column_top(const packed_layout& layout) const {
    return uint64_t{static_cast<uint32_t>(column_.quotient)} * layout.sample_stride +
           uint64_t{static_cast<uint32_t>(column_.remainder)} * layout.column_stride;
  }
  /// In packs.
  NORMSHIFT_DEVICE uint32_t gaps_before(operand which) const {
    if (!features_.has(feature::sample_gaps)) return 0;
    return quotient(static_cast<uint32_t>(column_.quotient), gaps_.rows[0]) * gaps_.gaps[which][0];
  }
  NORMSHIFT_DEVICE int pack_in_plane(place at) const {
    return static_cast<int>(at.row - at.plane * plane_.packs.value);
  }
  /// The elements of a plane's first pack that come before the plane.
  NORMSHIFT_DEVICE int lead(place at) const {
    const auto top = static_cast<uint32_t>(column_top(operands_[x_operand]));
    return static_cast<int>((features_.has(feature::skewed_planes) ? skewed_start(at) : top) % elements);
  }
  /// The same before whole packs are carried over into the offset.
  NORMSHIFT_DEVICE uint32_t skewed_start(place at) const {
    return static_cast<uint32_t>(column_top(operands_[x_operand]) % elements) + skew_.lead + at.plane * skew_.skew;
  }

  operand_layouts operands_;
  const plane_shape& plane_;
  const plane_skew& skew_;
  const row_gap_layout& gaps_;
  const launch_features& features_;
  const feature_set& needs_;
  const int& row_step_;
  division<int> column_;
  uint32_t first_row_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
