// Mixed layouts: the columns walker, where some operands are *transposed*, with their rows together.
//
// Those move in whole packs too, but each pack has an element for several threads. So the block passes a step of them
// through shared memory. One thread *carries* a pack between there and the tensor, and others have its elements:
//
//                  the pack of thread t                       the elements of thread (across, down)
//   column         t / lines                                  across * elements + i
//   row            t % lines * elements + i                   down
//
// `lines` is the packs in a column of the step. Neighbouring threads then reach neighbouring memory in both layouts.
#pragma once

#include "columns.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
class transposing_walker : public columns_walker<T> {
  using plain = columns_walker<T>;

public:
  using plain::elements;
  using typename plain::place;
  static constexpr walker_kind kind = walker_kind::transposing;

  NORMSHIFT_DEVICE transposing_walker(const tile_launch<transposing_walker>& launch,
                                      const block_tile<transposing_walker>& tile)
      : plain(launch, tile), tiling_(tile.tiling), own_steps_(tile.steps()) {
    const thread_role& role = tile.role;
    const auto [column, line] = divide(role.thread, launch.parameters.column_lines);
    const int row = role.row_split * tiling_.threads_down + line * elements;
    carried_column_ = tile.split(column < tile.columns ? column : 0);
    carried_row_ = static_cast<uint32_t>(row);
    carried_steps_ = column < tile.columns ? tile.steps_from(row) : 0;
    carried_swizzle_ = swizzle_of(static_cast<uint32_t>(column) / elements);
    own_swizzle_ = swizzle_of(role.across);
    const auto down = static_cast<uint32_t>(role.down);
    to_elements_ = (role.across * tiling_.threads_down + down / elements - role.thread) * pack_bytes +
                   down % elements * uint32_t{sizeof(T)};
  }

  /// All the threads of a block take each step, since they wait for each other.
  NORMSHIFT_DEVICE uint32_t valid(place step) const { return step < own_steps_ ? plain::valid(step) : 0; }
  NORMSHIFT_DEVICE bool carries(place step) const { return step < carried_steps_; }

  NORMSHIFT_DEVICE bool is_transposed(operand which) const { return this->features_.has(transposition_of(which)); }

  /// Of a transposed operand, that of the pack which the thread carries.
  NORMSHIFT_DEVICE uint64_t offset(operand which, place step) const {
    if (!is_transposed(which)) return plain::offset(which, step);
    const packed_layout& layout = this->operands_[which];
    const uint32_t top = static_cast<uint32_t>(carried_column_.quotient) * (layout.sample_stride / elements) +
                         static_cast<uint32_t>(carried_column_.remainder) * (layout.column_stride / elements);
    const uint32_t row = carried_row_ + step * static_cast<uint32_t>(this->row_step_);
    return uint64_t{top + row / elements + this->gaps_before(which, row)} * pack_bytes;
  }

  // A step lies in shared memory in the order of the threads that carry it. Each `slot` is the thread's own.

  NORMSHIFT_DEVICE uint32_t carried_pack(uint32_t slot) const { return slot ^ carried_swizzle_; }

  NORMSHIFT_DEVICE pack_values<T> load_elements(uint32_t slot) const {
    return pack_values<T>::made_by(
        [&](int i) { return widen(bit_cast<T>(load_shared<element_bits<T>>(own_element(slot, i)))); });
  }

  NORMSHIFT_DEVICE void store_elements(uint32_t slot, const pack_bits& pack) const {
    const auto bits = bit_cast<registers<element_bits<T>, elements>>(pack);
    unrolled<elements>([&](int i) { store_shared(own_element(slot, i), bits[i]); });
  }

private:
  /// Neighbouring threads would find their elements in one bank, so the packs change places, by `across`. They stay
  /// within their 128 bytes, since a copy that scatters them further is much slower.
  NORMSHIFT_DEVICE uint32_t swizzle_of(uint32_t across) const {
    const int down = tiling_.threads_down;
    return (across & ((down & -down) - 1) & 7) * pack_bytes;
  }

  NORMSHIFT_DEVICE uint32_t own_element(uint32_t slot, int i) const {
    return (slot + to_elements_ + i * tiling_.threads_down * uint32_t{sizeof(T)}) ^ own_swizzle_;
  }

  const norm_tiling& tiling_;
  uint32_t own_steps_, carried_steps_;
  division<int> carried_column_;
  uint32_t carried_row_;
  uint32_t to_elements_, own_swizzle_, carried_swizzle_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
