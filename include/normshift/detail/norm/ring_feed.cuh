// Feeds a thread its packs through a private ring in shared memory.
//
// The ring is both the prefetch queue and the place where data waits between the two walks. The first walk goes down
// the rows and leaves the last `depth` packs in the ring. The second goes back up: it starts on what is on chip, and
// refills each slot it frees with a pack that is as recent, and so as likely to be in L2, as can be. No other thread
// touches these slots, so no barrier guards them.
#pragma once

#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward>
class ring_feed {
public:
  using element = typename Walker::element;

  template <bool Plain>
  class step : public step_output<Walker, Plain> {
  public:
    NORMSHIFT_DEVICE step(const ring_feed& feed, int index, uint32_t slot)
        : step_output<Walker, Plain>(feed.parameters_, feed.walker_, index), feed_(feed), index_(index), slot_(slot) {}

    NORMSHIFT_DEVICE pack_values<element> load(operand which) const {
      return widen_pack<element>(load_shared_pack(pack_slot(which)));
    }
    NORMSHIFT_DEVICE uint32_t load_mask() const {
      return load_shared_word(mask_slot()) >> this->mask_shift(this->x_offset());
    }

    /// Starts to copy all that both walks read.
    NORMSHIFT_DEVICE void fetch(cache_policy policy) const {
      if (this->valid() == 0) return; // A short plane's last pack may lie past the tensor's end.
      fetch(x_operand, policy);
      if constexpr (Backward) {
        fetch(dy_operand, policy);
        if (this->has(residual_operand)) fetch(residual_operand, policy);
        if (!Plain && feed_.parameters_.relu_mask != nullptr)
          copy_word_async(mask_slot(), this->mask_word(this->x_offset()));
      }
    }

    /// Forward reads its residual only on the way up, so that needs a queue and no more.
    NORMSHIFT_DEVICE void fetch_late_residual() const {
      if (!Backward && this->has(residual_operand) && this->valid() != 0) fetch(residual_operand, feed_.last_use());
    }

  private:
    NORMSHIFT_DEVICE void fetch(operand which, cache_policy policy) const {
      copy_pack_async(pack_slot(which), this->address(which), policy);
    }

    NORMSHIFT_DEVICE uint32_t pack_slot(operand which) const {
      const norm_parameters& parameters = feed_.parameters_;
      if (which == x_operand) return slot_;
      if (which == dy_operand) return slot_ + parameters.shared.dy_ring;
      const uint32_t queued = feed_.first_slot_ + (index_ & (short_lookahead - 1)) * parameters.tiling.slot_bytes;
      return (Backward ? slot_ : queued) + parameters.shared.side_ring;
    }

    NORMSHIFT_DEVICE uint32_t mask_slot() const {
      const uint32_t ring = feed_.first_slot_ - thread_index() * pack_bytes;
      return ring + feed_.parameters_.shared.side_ring + (slot_ - ring) / 4;
    }

    const ring_feed& feed_;
    int index_;
    uint32_t slot_;
  };

  NORMSHIFT_DEVICE explicit ring_feed(const tile<Walker>& share)
      : parameters_(share.parameters), walker_(share), steps_(share.steps()),
        first_slot_(shared_base_address() + thread_index() * pack_bytes), slot_(first_slot_) {}

  /// Unrolled, the planes walker's divisions run side by side, which is faster if there are registers for it.
  template <bool Unrolled = Walker::kind == walker_kind::columns>
  NORMSHIFT_DEVICE void start_down() {
    with_mode([&](auto mode) {
      constexpr bool plain = decltype(mode)::value;
      const cache_policy policy = make_cache_policy(parameters_.stages.first_dropped_step == 0);
      const auto start = [&](int index) {
        if (index < steps_) step<plain>(*this, index, first_slot_ + index * slot_bytes()).fetch(policy);
        commit_copies();
      };
      if constexpr (plain && Unrolled) {
        unrolled<lookahead<plain>>(start);
      } else {
        NORMSHIFT_NO_UNROLL
        for (int index = 0; index < lookahead<plain>; ++index) start(index);
      }
    });
  }

  template <class Visit>
  NORMSHIFT_DEVICE void walk_down(Visit visit) {
    with_mode([&](auto mode) {
      constexpr bool plain = decltype(mode)::value;
      uint32_t ahead = next(first_slot_ + (lookahead<plain> - 1) * slot_bytes());
      NORMSHIFT_NO_UNROLL
      for (int index = 0; index < steps_; ++index, slot_ = next(slot_), ahead = next(ahead)) {
        wait_for_copies<lookahead<plain> - 1>();
        visit(step<plain>(*this, index, slot_));
        fetch_down<plain>(index + lookahead<plain>, ahead);
      }
    });
  }

  /// Without a walk down, the ring is only a queue, and the plan makes it no deeper than the lookahead.
  NORMSHIFT_DEVICE void start_up(bool walked_down) {
    if (walked_down && (Backward || parameters_.tiling.plain)) return;
    with_mode([&](auto mode) {
      constexpr bool plain = decltype(mode)::value;
      uint32_t slot = slot_;
      NORMSHIFT_NO_UNROLL
      for (int index = steps_ - 1; index >= steps_ - lookahead<plain>; --index) {
        slot = previous(slot);
        if (index >= 0 && !walked_down) step<plain>(*this, index, slot).fetch(last_use());
        if (index >= 0) step<plain>(*this, index, slot).fetch_late_residual();
        commit_copies();
      }
    });
  }

  template <class Visit>
  NORMSHIFT_DEVICE void walk_up(Visit visit) {
    with_mode([&](auto mode) {
      constexpr bool plain = decltype(mode)::value;
      const int depth = parameters_.tiling.depth;
      NORMSHIFT_NO_UNROLL
      for (int index = steps_ - 1; index >= 0; --index) {
        slot_ = previous(slot_);
        wait_for_copies<lookahead<plain> - 1>();
        visit(step<plain>(*this, index, slot_));
        if (index >= depth) step<plain>(*this, index - depth, slot_).fetch(last_use());
        if (index >= lookahead<plain>) step<plain>(*this, index - lookahead<plain>, slot_).fetch_late_residual();
        commit_copies();
      }
    });
  }

private:
  template <bool Plain>
  static constexpr int lookahead = Plain && !Backward ? long_lookahead : short_lookahead;

  template <class Body>
  NORMSHIFT_DEVICE void with_mode(Body body) const {
    if (parameters_.tiling.plain) {
      body(std::true_type{});
    } else {
      body(std::false_type{});
    }
  }

  NORMSHIFT_DEVICE cache_policy last_use() const { return make_cache_policy(parameters_.stages.drops_inputs); }

  /// What will still be in the ring for the walk up is not read from L2 again.
  template <bool Plain>
  NORMSHIFT_DEVICE void fetch_down(int index, uint32_t slot) const {
    if (index < steps_) {
      const step<Plain> ahead(*this, index, slot);
      if (index >= parameters_.stages.first_dropped_step) {
        ahead.fetch(make_cache_policy(true));
      } else {
        ahead.fetch(make_cache_policy(false));
      }
    }
    commit_copies();
  }

  // A slot is an address in shared memory. A thread's slots lie a whole block's packs apart.
  NORMSHIFT_DEVICE uint32_t slot_bytes() const { return parameters_.tiling.slot_bytes; }
  NORMSHIFT_DEVICE uint32_t last_slot() const { return first_slot_ + parameters_.tiling.ring_bytes - slot_bytes(); }
  NORMSHIFT_DEVICE uint32_t next(uint32_t slot) const {
    return slot == last_slot() ? first_slot_ : slot + slot_bytes();
  }
  NORMSHIFT_DEVICE uint32_t previous(uint32_t slot) const {
    return slot == first_slot_ ? last_slot() : slot - slot_bytes();
  }

  const norm_parameters& parameters_;
  Walker walker_;
  int steps_;
  uint32_t first_slot_;
  uint32_t slot_; // Where the next step down is, which is one past the next step up.
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
