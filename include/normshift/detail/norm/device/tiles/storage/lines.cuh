// The strided walker's storage, with the interface of `ring_storage`.
//
// cp.async needs aligned addresses, so lines come through registers, and L2 is asked for them some steps ahead. The
// first walk leaves its last `depth` lines in shared memory as packs, and the second starts on those. All the threads
// of a block take the same number of steps, some with empty lines, because a warp stores its lines together.
#pragma once

#include "../../line_reader.cuh"
#include "row_ends.cuh"
#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward, stage_set Possible>
class line_storage {
  static constexpr stage_set kept_operands = read_in_both_walks<Backward> & Possible;
  static constexpr stage_set queued_operands = read_in_second_walk<Backward> & Possible;
  static constexpr operand augend = augend_operand<Backward>;
  static constexpr int lookahead = 2; // Backward is 3% slower with 4, and 9% with 8.
  static constexpr bool joins = (Possible & set_of<stages::join>) != 0;

public:
  using element = typename Walker::element;
  static constexpr stage_set possible = Possible;
  static constexpr bool sums = (Possible & rounded_stages<Backward>) != 0;

  class step : public pack_source<element, Possible> {
  public:
    static constexpr bool takes_quick_silu = true;
    static constexpr bool has_loaded_all = queued_operands == 0;

    NORMSHIFT_DEVICE step(const line_storage& storage, int index, bool is_second_walk = false)
        : storage_(storage), walk_(storage.walk_), place_(walk_.walker.locate(index)),
          valid_(index < walk_.steps ? walk_.walker.valid(place_) : 0), is_read_again_(index < storage.first_kept_),
          reads_sum_(sums && walk_.reads_sum(is_second_walk)) {}

    NORMSHIFT_DEVICE const launch_features& features() const { return walk_.features; }
    NORMSHIFT_DEVICE uint32_t valid() const { return valid_; }
    NORMSHIFT_DEVICE bool is_valid(int index) const { return (valid_ >> index & 1U) != 0; }
    NORMSHIFT_DEVICE bool is_whole() const { return valid_ == (1U << Walker::elements) - 1; }

    NORMSHIFT_DEVICE pack_values<element> load(operand which) const {
      return widen_pack<element>((kept_operands >> which & 1U) != 0 ? kept_[which] : start_loading(which).get());
    }

    NORMSHIFT_DEVICE void store(operand which, const pack_bits& line) const {
      store_parts(which, line, make_cache_policy(walk_.features.has(feature::evicts_outputs)));
      if constexpr ((Possible & set_of<stages::padding>) != 0) {
        if (which == result_operand && features().uses(set_of<stages::padding>))
          store_row_ends<element>(rarely_read(storage_.ends_),
                                  reinterpret_cast<std::uintptr_t>(lines(which).base) + offset(which), line,
                                  count_bits(valid_), place_.along[0] == 0, place_.is_last);
      }
    }

    template <class Body>
    NORMSHIFT_DEVICE void for_each_result_line(const pack_values<element>& y, Body body) const {
      visit_line<element>(lines(result_operand), offset(result_operand), valid_, y, body);
    }

    NORMSHIFT_DEVICE pack_values<element> keep_sum(const pack_values<element>& sum) const {
      kept_[augend] = narrow_pack<element>(sum);
      if (walk_.stores_sum() && (walk_.features.has(feature::keeps_sum) || is_read_again_))
        store_parts(sum_operand, kept_[augend], make_cache_policy(false));
      return widen_pack<element>(kept_[augend]);
    }

    NORMSHIFT_DEVICE uint32_t load_mask() const {
      return features().has(feature::mask_across) ? mask().load_across(lanes_apart()) : mask().load();
    }
    NORMSHIFT_DEVICE void store_mask(uint32_t bits) const {
      features().has(feature::mask_across) ? mask().store_across(bits, lanes_apart()) : mask().store_as_warp(bits);
    }

    template <stage_set Operands>
    NORMSHIFT_DEVICE void prefetch() const {
      const auto one = [&](operand which) {
        for_each_part(which, [&](operand part, uint32_t valid) {
          reader().prefetch_line(part, lines(part), offset(part), valid);
        });
      };
      for_each_present<Operands>([&](operand which) {
        if (which != augend || !reads_sum_) one(which);
      });
      if constexpr (sums) {
        if (reads_sum_) return one(sum_operand);
        for_each_present<read_in_first_walk<Backward> & Possible>(one);
      }
    }

    /// Reads all that both walks read, and calls `meanwhile` before it waits.
    template <class Meanwhile>
    NORMSHIFT_DEVICE void fetch(Meanwhile meanwhile) {
      registers<loaded_line<element>, first_rare_operand> loading;
      for_each_operand<early_operands>([&](operand which) { loading[which] = start_loading(which); });
      meanwhile();
      for_each_operand<early_operands>([&](operand which) { kept_[which] = loading[which].get(); });
      for_each_present<kept_operands & ~early_operands>(
          [&](operand which) { kept_[which] = start_loading(which).get(); });
    }

    NORMSHIFT_DEVICE void keep(int slot) const {
      for_each_present<kept_operands>(
          [&](operand which) { store_shared(storage_.address_of(which, slot), kept_[which]); });
    }

    NORMSHIFT_DEVICE void take_back(int slot) {
      for_each_present<kept_operands>(
          [&](operand which) { kept_[which] = load_shared_pack(storage_.address_of(which, slot)); });
    }

  private:
    /// Those that are in flight together. More would not fit the registers.
    static constexpr stage_set early_operands = kept_operands & common_operands;

    NORMSHIFT_DEVICE line_reader<element, Possible> reader() const { return {walk_.features}; }
    NORMSHIFT_DEVICE const line_layout& lines(operand which) const { return walk_.records[which].lines; }
    NORMSHIFT_DEVICE uint64_t offset(operand which) const { return walk_.walker.offset(which, place_); }
    NORMSHIFT_DEVICE loaded_line<element> start_loading(operand which) const {
      if constexpr (sums) {
        if (which == augend && reads_sum_) return load_own_part(sum_operand);
      }
      return load_own_part(which);
    }

    NORMSHIFT_DEVICE loaded_line<element> load_own_part(operand which) const {
      if constexpr (joins) {
        loaded_line<element> own;
        for_each_part(which, [&](operand part, uint32_t valid) {
          if (valid != 0) own = reader().start_loading(part, lines(part), offset(part), valid);
        });
        return own;
      } else {
        return reader().start_loading(which, lines(which), offset(which), valid_);
      }
    }

    NORMSHIFT_DEVICE void store_parts(operand which, const pack_bits& line, cache_policy policy) const {
      for_each_part(which, [&](operand part, uint32_t valid) {
        store_line<element>(lines(part), offset(part), valid, line, storage_.staging_, policy);
      });
    }

    /// Calls `body(part, valid)` for both tensors of a join, with the whole warp. The line is empty in one of them.
    template <class Body>
    NORMSHIFT_DEVICE void for_each_part(operand which, Body body) const {
      uint32_t valid = valid_; // NOLINT(misc-const-correctness): a join changes it.
      if constexpr (joins) {
        walk_.with_second_part(which, [&](operand second) {
          body(second, walk_.is_past_join ? valid_ : 0);
          if (walk_.is_past_join) valid = 0;
        });
      }
      body(which, valid);
    }

    template <stage_set Operands, class Body>
    NORMSHIFT_DEVICE void for_each_present(Body body) const {
      for_each_operand<Operands>([&](operand which) {
        if (features().has(which)) body(which);
      });
    }

    NORMSHIFT_DEVICE int lanes_apart() const { return features().has(feature::paired_rows) ? 2 : 1; }
    NORMSHIFT_DEVICE line_mask<element> mask() const {
      return {walk_.mask, lines(x_operand), offset(x_operand), valid_};
    }

    const line_storage& storage_;
    const walk_context<Walker>& walk_;
    typename Walker::place place_;
    uint32_t valid_;
    bool is_read_again_, reads_sum_;
    mutable registers<pack_bits, floor_log2(kept_operands) + 1> kept_ = {};
  };

  NORMSHIFT_DEVICE line_storage(const tile_launch<Walker>& launch, const block_tile<Walker>& tile)
      : walk_(launch, tile), ends_(launch.parameters.strided.ends), shared_(tile.shared), threads_(tile.tiling.threads),
        steps_(tile.block_steps()), first_kept_(larger(steps_ - launch.parameters.depth, 0)),
        first_slot_(shared_base_address() + tile.role.thread * pack_bytes),
        staging_(first_slot_ - tile.role.thread * pack_bytes + launch.parameters.strided.staging, tile.role.thread) {}

  NORMSHIFT_DEVICE void start() const {
    const bool down = walk_.features.has(feature::reduces);
    NORMSHIFT_NO_UNROLL
    for (int started = 0; started < smaller(lookahead, steps_); ++started)
      step(*this, down ? started : steps_ - 1 - started).template prefetch<kept_operands>();
  }

  template <class Visit, class EndChunk>
  NORMSHIFT_DEVICE void first_walk(Visit visit, EndChunk end_chunk) {
    for_each_step<true>(steps_, end_chunk, [&](int index) {
      step own(*this, index);
      own.fetch([&] {
        if (index + lookahead < steps_) step(*this, index + lookahead).template prefetch<kept_operands>();
      });
      if (sums) visit(own); // It may leave a sum to keep.
      if (index >= first_kept_) own.keep(index - first_kept_);
      if (!sums) visit(own);
    });
  }

  NORMSHIFT_DEVICE void turn_round() const {}

  template <class Visit>
  NORMSHIFT_DEVICE void second_walk(Visit visit) {
    NORMSHIFT_NO_UNROLL
    for (int index = steps_ - 1; index >= 0; --index) {
      if (const int ahead = index - lookahead;
          ahead >= 0 && (ahead < first_kept_ || walk_.features.uses(queued_operands)))
        step(*this, ahead, true).template prefetch<kept_operands | queued_operands>();
      step own(*this, index, true);
      if (index >= first_kept_) {
        own.take_back(index - first_kept_);
      } else {
        own.fetch([] {});
      }
      visit(own);
    }
  }

private:
  NORMSHIFT_DEVICE uint32_t address_of(operand which, int slot) const {
    const int ring = which == x_operand ? 0 : (which == dy_operand ? shared_.dy_ring : walk_.records[which].ring);
    return first_slot_ + ring + slot * threads_ * pack_bytes;
  }

  walk_context<Walker> walk_;
  const row_ends& ends_;
  const shared_layout& shared_;
  const int& threads_;
  int steps_;      // Of the block.
  int first_kept_; // The first step that stays in shared memory.
  uint32_t first_slot_;
  line_staging staging_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
