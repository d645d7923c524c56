// The elements that a thread has in hand, and how it writes their results.
#pragma once

#include "../../line_reader.cuh"
#include "../../mask.cuh"
#include "../../stage_chain.cuh"
#include "../walkers/walker.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Calls `body(index)` for each step. A walk that may be `Long` calls `end_chunk(steps_done, is_last)` after each of
/// its chunks.
template <bool Long, class EndChunk, class Body>
NORMSHIFT_DEVICE void for_each_step(int steps, EndChunk end_chunk, Body body) {
  NORMSHIFT_NO_UNROLL
  for (int index = 0; index < steps;) {
    NORMSHIFT_NO_UNROLL
    do body(index++);
    while (index < steps && (!Long || index % chunk_steps != 0));
    if (!Long || steps <= chunk_steps) return;
    end_chunk(index, index == steps);
  }
}

/// The same for a long walk that calls `pause()` once it has taken `pause_at` steps, if that is above 0. The inner loop
/// ends there, so that no step has a branch for it.
template <class Pause, class EndChunk, class Body>
NORMSHIFT_DEVICE void for_each_step_with_pause(int steps, int pause_at, Pause pause, EndChunk end_chunk, Body body) {
  NORMSHIFT_NO_UNROLL
  for (int index = 0; index < steps;) {
    const int chunk_end = smaller(steps, (index | (chunk_steps - 1)) + 1);
    const int end = index < pause_at ? smaller(pause_at, chunk_end) : chunk_end;
    NORMSHIFT_NO_UNROLL
    do body(index++);
    while (index < end);
    if (index == pause_at) pause();
    if (steps > chunk_steps && index == chunk_end) end_chunk(index, index == steps);
  }
}

/// What all the steps of a thread have in common.
template <class Walker>
struct walk_context {
  const launch_features& features;
  operand_records<typename Walker::record> records;
  std::uint8_t* const& mask;
  Walker walker;
  int steps;
  bool only_sends;
  bool is_past_join;
  const int& joins_sum;

  NORMSHIFT_DEVICE walk_context(const tile_launch<Walker>& launch, const block_tile<Walker>& tile)
      : features(tile.features), records(launch.records), mask(launch.parameters.mask), walker(launch, tile),
        steps(Walker::kind == walker_kind::transposing ? tile.block_steps() : tile.steps()),
        only_sends(tile.only_sends()), is_past_join(tile.own_column().remainder >= launch.parameters.join),
        joins_sum(launch.parameters.joins_sum) {}

  /// Calls `body(second)` if the launch has a second tensor for this operand's channels past the join.
  template <class Body>
  NORMSHIFT_DEVICE void with_second_part(operand which, Body body) const {
    const bool is_dx = which == result_operand || (which == sum_operand && joins_sum != 0);
    if (which == x_operand && features.has(x2_operand)) body(x2_operand);
    if (is_dx && features.has(dx2_operand)) body(dx2_operand);
  }

  NORMSHIFT_DEVICE bool stores_sum() const { return features.has(sum_operand) && !only_sends; }

  /// Whether a step is read from the stored sum, in place of the operands that make it.
  NORMSHIFT_DEVICE bool reads_sum(bool is_second_walk) const {
    return features.has(sum_operand) &&
           (!features.has(feature::adds) || (is_second_walk && features.has(feature::reduces)));
  }
};

/// A step of a walker that takes packs. Unless it is `Masked`, all of a step's elements belong to the thread.
template <class Walker, stage_set Possible, bool Masked>
class step_output : public pack_source<typename Walker::element, Possible> {
public:
  using element = typename Walker::element;
  static constexpr bool takes_quick_silu = true;
  static constexpr bool has_loaded_all = true;

  NORMSHIFT_DEVICE step_output(const walk_context<Walker>& walk, int step)
      : walk_(walk), place_(walk.walker.locate(step)), valid_(Masked ? walk.walker.valid(place_) : all_valid) {}

  NORMSHIFT_DEVICE const launch_features& features() const { return walk_.features; }

  NORMSHIFT_DEVICE line_reader<element, Possible> reader() const { return {walk_.features}; }
  NORMSHIFT_DEVICE uint32_t valid() const { return valid_; }
  NORMSHIFT_DEVICE bool is_valid(int index) const { return (valid_ >> index & 1U) != 0; }
  NORMSHIFT_DEVICE bool is_whole() const { return valid_ == all_valid; }
  NORMSHIFT_DEVICE char* address(operand which) const {
    const auto in = [&](operand part) {
      return reader().address(part, walk_.walker.base(part), walk_.walker.offset(part, place_));
    };
    char* found = in(which);
    if constexpr ((Possible & set_of<stages::join>) != 0)
      walk_.with_second_part(which, [&](operand second) { found = walk_.is_past_join ? in(second) : found; });
    return found;
  }

  NORMSHIFT_DEVICE const element* broadcast_element(operand which) const {
    return reinterpret_cast<const element*>(walk_.walker.base(which)) + walk_.walker.broadcast_index(which, place_);
  }

  NORMSHIFT_DEVICE void write(operand which, const pack_bits& pack, bool evict_first) const {
    if (is_whole()) return store_pack(address(which), pack, make_cache_policy(evict_first));
    if constexpr (Masked && Walker::kind != walker_kind::transposing) {
      store_pieces<uint64_t>(address(which), pack);
      if constexpr (sizeof(element) <= 4) store_pieces<uint32_t>(address(which), pack);
      if constexpr (sizeof(element) == 2) store_pieces<std::uint16_t>(address(which), pack);
    }
  }

  template <class Body>
  NORMSHIFT_DEVICE void for_each_result_line(const pack_values<element>& y, Body body) const {
    body(reinterpret_cast<std::uintptr_t>(address(result_operand)), sizeof(element), is_whole(), valid_, y);
  }

  NORMSHIFT_DEVICE uint64_t x_offset() const { return walk_.walker.offset(x_operand, place_); }
  NORMSHIFT_DEVICE mask_place mask() const { return find_in_mask<element>(walk_.mask, x_offset()); }

  /// A word of the mask is written either a byte at a time or with atomics, and never both ways.
  NORMSHIFT_DEVICE void store_mask(uint32_t bits) const {
    if (valid_ == 0) return;
    if (!Masked || walk_.walker.has_whole_mask_word(place_)) {
      walk_.mask[x_offset() / pack_bytes] = static_cast<std::uint8_t>(bits & valid_);
    } else {
      const auto [word, shift] = mask();
      replace_bits(word, valid_ << shift, bits << shift);
    }
  }

private:
  static constexpr uint32_t all_valid = (1U << Walker::elements) - 1;

  /// Stores each valid piece of a pack that is not part of a valid one twice its size. L2 takes as long over a narrow
  /// store as over a wide one.
  template <class Piece>
  NORMSHIFT_DEVICE void store_pieces(char* target, const pack_bits& pack) const {
    constexpr int count = pack_bytes / sizeof(Piece);
    constexpr int width = Walker::elements / count;
    const auto is_valid_run = [&](int index, int length) {
      return (~valid_ & ((1U << length) - 1) << index * length) == 0;
    };
    const auto pieces = bit_cast<registers<Piece, count>>(pack);
    unrolled<count>([&](int i) {
      if (is_valid_run(i, width) && (count == 2 || !is_valid_run(i / 2, 2 * width)))
        reinterpret_cast<Piece*>(target)[i] = pieces[i];
    });
  }

  const walk_context<Walker>& walk_;
  typename Walker::place place_;
  uint32_t valid_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
