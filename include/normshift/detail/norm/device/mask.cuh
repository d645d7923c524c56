// The mask of a stage has a byte for each pack of x, and in that byte a bit for each element.
#pragma once

#include "../../core/line_layout.hpp"
#include "../../device/elements.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct mask_place {
  uint32_t* word;
  uint32_t shift;
};

template <class T>
NORMSHIFT_DEVICE mask_place find_in_mask(std::uint8_t* mask, uint64_t x_offset) {
  const auto low = static_cast<uint32_t>(x_offset);
  return {reinterpret_cast<uint32_t*>(mask) + x_offset / (4 * pack_bytes),
          low / pack_bytes % 4 * 8 + low % pack_bytes / static_cast<uint32_t>(sizeof(T))};
}

/// The bits of one line of x. A launch writes the mask either a byte at a time or in words, and never both ways.
template <class T>
struct line_mask {
  static constexpr int elements = pack_elements<T>;

  std::uint8_t* mask;
  const line_layout& x;
  uint64_t offset;
  uint32_t valid;

  NORMSHIFT_DEVICE uint32_t load() const {
    uint32_t bits = 0;
    for_each_run([&](int first, uint32_t run, const mask_place& at) { bits |= (*at.word >> at.shift & run) << first; });
    return bits;
  }

  NORMSHIFT_DEVICE void store(uint32_t bits) const {
    for_each_run([&](int first, uint32_t run, const mask_place& at) {
      replace_bits(at.word, run << at.shift, bits >> first << at.shift);
    });
  }

  /// For a line that is an aligned pack.
  NORMSHIFT_DEVICE void store_pack(uint32_t bits) const {
    if (valid != 0) mask[offset / pack_bytes] = static_cast<std::uint8_t>(bits);
  }

  /// The whole warp must call, as for the next two. Lanes whose lines follow each other join their bits first, since L2
  /// takes the atomics on one word one after another.
  NORMSHIFT_DEVICE void store_as_warp(uint32_t bits) const {
    if (x.access == line_access::packs) return store_pack(bits);
    const bool has_dense_bits = elements == 8 && x.spacing == sizeof(T) && x.half_spacing == half_pack_bytes;
    has_dense_bits ? store_joined(bits & valid) : store(bits);
  }

  // For lines across x's packs, where `elements` lanes, each `apart` from the next, have the columns of the same packs.
  // They swap bits, so that each moves the byte of one pack.

  NORMSHIFT_DEVICE uint32_t load_across(int apart) const {
    return transposed(has_own_byte(apart) ? own_byte(apart) : 0, apart);
  }
  NORMSHIFT_DEVICE void store_across(uint32_t bits, int apart) const {
    bits = transposed(bits, apart);
    if (has_own_byte(apart)) own_byte(apart) = static_cast<std::uint8_t>(bits);
  }

private:
  NORMSHIFT_DEVICE static int own_column(int apart) { return thread_index() >> (apart - 1) & (elements - 1); }
  NORMSHIFT_DEVICE bool has_own_byte(int apart) const { return (valid >> own_column(apart) & 1U) != 0; }
  NORMSHIFT_DEVICE std::uint8_t& own_byte(int apart) const {
    return mask[(offset + own_column(apart) * x.spacing) / pack_bytes];
  }

  NORMSHIFT_DEVICE static uint32_t transposed(uint32_t bits, int apart) {
    NORMSHIFT_UNROLL
    for (int distance = 1; distance < elements; distance *= 2) {
      const uint32_t lower = 0xffU / ((1U << distance) + 1); // 0x55, 0x33 and 0x0f.
      const uint32_t other = shuffle_xor(bits, distance * apart);
      bits = (own_column(apart) & distance) == 0 ? (bits & lower) | (other & lower) << distance
                                                 : (bits & ~lower) | (other & ~lower) >> distance;
    }
    return bits;
  }

  /// A line ends in its first word or in the next. Two lanes may end up writing the same bits, which is harmless.
  NORMSHIFT_DEVICE void store_joined(uint32_t bits) const {
    constexpr int reach = 8;
    const int lane = thread_index() % warp_size;
    const auto [word, shift] = find_in_mask<T>(mask, offset);
    // No device has the 256 GiB that it would take for two words to have one key.
    const uint32_t key = valid == 0 ? ~1U : static_cast<uint32_t>(offset / (4 * pack_bytes));
    uint32_t field = valid << shift;
    uint32_t value = bits << shift;
    const uint32_t late_field = valid >> 1 >> (31 - shift);
    const uint32_t late_value = bits >> 1 >> (31 - shift);

    const int before = larger(lane - 1, 0);
    const uint32_t key_before = shuffle_from(key, before);
    const uint32_t handed_on = shuffle_from(late_field | late_value << 16, before);
    if (key_before + 1 == key) field |= handed_on & 0xffffU, value |= handed_on >> 16;
    if (shuffle_down(key, 1) != key + 1) replace_bits(word + 1, late_field, late_value);

    NORMSHIFT_UNROLL
    for (int distance = 1; distance < reach; distance *= 2) {
      const bool joins = shuffle_down(key, distance) == key;
      const uint32_t other_field = shuffle_down(field, distance);
      const uint32_t other_value = shuffle_down(value, distance);
      if (joins) field |= other_field, value |= other_value;
    }
    // The first lane of a word writes, and those that it did not reach.
    const bool is_out_of_reach = shuffle_from(key, larger(lane - reach, 0)) == key && lane >= reach;
    if (lane != 0 && key_before == key && !is_out_of_reach) return;
    if (field == ~0U) {
      *word = value;
    } else {
      replace_bits(word, field, value);
    }
  }

  /// Calls `body(first, run, place)` for each run of elements whose bits follow each other in one word.
  template <class Body>
  NORMSHIFT_DEVICE void for_each_run(Body body) const {
    constexpr uint32_t run_bytes = elements == 8 ? 4 * pack_bytes : pack_bytes;
    const bool is_split = x.half_spacing != half_pack_bytes;
    uint64_t next = offset;
    NORMSHIFT_NO_UNROLL
    for (int first = 0; valid >> first != 0;) {
      const auto room = static_cast<int>((run_bytes - static_cast<uint32_t>(next) % run_bytes) / sizeof(T));
      const int length = x.spacing != sizeof(T) ? 1 : smaller(room, is_split ? elements / 2 : elements);
      body(first, valid >> first & ((1U << length) - 1), find_in_mask<T>(mask, next));
      first += length;
      next += is_split ? x.half_spacing : length * x.spacing;
    }
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
