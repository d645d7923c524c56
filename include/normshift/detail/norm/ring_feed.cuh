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

/// `Plain` is as in `step_output`.
template <class Walker, bool Backward, bool Plain>
class ring_feed {
public:
  using element = typename Walker::element;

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
    NORMSHIFT_DEVICE void fetch(cache_policy policy, bool wanted = true) const {
      // A short plane's last pack may lie past the tensor's end.
      if (this->valid() == 0) return;
      fetch(x_operand, policy, wanted);
      if constexpr (Backward) {
        fetch(dy_operand, policy, wanted);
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
    NORMSHIFT_DEVICE void fetch(operand which, cache_policy policy, bool wanted = true) const {
      copy_pack_async(pack_slot(which), this->address(which), policy, wanted);
    }

    NORMSHIFT_DEVICE uint32_t pack_slot(operand which) const {
      const norm_parameters& parameters = feed_.parameters_;
      if (which == x_operand) return slot_;
      if (which == dy_operand) return slot_ + parameters.shared.dy_ring;
      const uint32_t queued = feed_.first_slot_ + (index_ & (short_lookahead - 1)) * feed_.slot_bytes();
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
        first_slot_(shared_base_address() + share.role.thread * pack_bytes), slot_(first_slot_) {}

  /// Brings the first steps as far as L2.
  NORMSHIFT_DEVICE void prefetch_first(int count) const {
    NORMSHIFT_NO_UNROLL
    for (int index = 0; index < smaller(count, steps_); ++index) {
      const step early(*this, index, first_slot_);
      prefetch(early.address(x_operand));
      if (Backward) prefetch(early.address(dy_operand));
    }
  }

  /// Asks for the first steps of the first walk. Without a walk down, the ring is only a queue, and the plan makes it
  /// no deeper than the lookahead.
  NORMSHIFT_DEVICE void start(const norm_stages& stages) const {
    const bool walks_down = stages.reduces;
    const cache_policy policy = make_cache_policy(walks_down ? stages.first_dropped_step == 0 : stages.drops_inputs);
    const int direction = walks_down ? 1 : -1;
    int index = walks_down ? 0 : steps_ - 1;
    uint32_t slot = walks_down ? first_slot_ : last_slot();
    const int count = walks_down || stages.applies ? steps_ : 0;
    const auto start_one = [&](int started) {
      if (Plain || started < count) {
        const step early(*this, index, slot);
        early.fetch(policy, started < count);
        if (!walks_down) early.fetch_late_residual();
      }
      commit_copies();
      index += direction;
      slot += direction * slot_bytes();
    };
    if constexpr (Plain) {
      unrolled<lookahead>(start_one);
    } else {
      NORMSHIFT_NO_UNROLL
      for (int started = 0; started < lookahead; ++started) start_one(started);
    }
  }

  /// `end_stretch` is as in `for_each_step`.
  template <class Visit, class EndStretch>
  NORMSHIFT_DEVICE void walk_down(Visit visit, EndStretch end_stretch) {
    uint32_t ahead = next(first_slot_ + (lookahead - 1) * slot_bytes());
    for_each_step<!Plain>(steps_, end_stretch, [&](int index) {
      wait_for_copies<lookahead - 1>();
      visit(step(*this, index, slot_));
      fetch_down(index + lookahead, ahead);
      slot_ = next(slot_);
      ahead = next(ahead);
    });
  }

  /// Between the walks. Asks for what only the walk up reads.
  NORMSHIFT_DEVICE void turn_round() const {
    if (!Backward && !Plain && parameters_.residual_mode != residual_mode::none) {
      NORMSHIFT_NO_UNROLL
      for (int index = steps_ - 1; index >= steps_ - short_lookahead; --index) {
        if (index >= 0) step(*this, index, slot_).fetch_late_residual();
        commit_copies();
      }
    }
  }

  template <class Visit>
  NORMSHIFT_DEVICE void walk_up(Visit visit) {
    const int depth = parameters_.depth;
    NORMSHIFT_NO_UNROLL
    for (int index = steps_ - 1; index >= 0; --index) {
      slot_ = previous(slot_);
      wait_for_copies<lookahead - 1>();
      visit(step(*this, index, slot_));
      if (index >= depth) step(*this, index - depth, slot_).fetch(last_use());
      if (index >= lookahead) step(*this, index - lookahead, slot_).fetch_late_residual();
      commit_copies();
    }
  }

private:
  static constexpr int lookahead = Plain && !Backward ? long_lookahead : short_lookahead;

  NORMSHIFT_DEVICE cache_policy last_use() const { return make_cache_policy(parameters_.stages.drops_inputs); }

  /// What will still be in the ring for the walk up is not read from L2 again.
  NORMSHIFT_DEVICE void fetch_down(int index, uint32_t slot) const {
    if (index < steps_) {
      const step ahead(*this, index, slot);
      if (index >= parameters_.stages.first_dropped_step) {
        ahead.fetch(make_cache_policy(true));
      } else {
        ahead.fetch(make_cache_policy(false));
      }
    }
    commit_copies();
  }

  // A slot is an address in shared memory. A thread's slots lie a whole block's packs apart.
  NORMSHIFT_DEVICE uint32_t slot_bytes() const { return parameters_.tiling.threads * pack_bytes; }
  NORMSHIFT_DEVICE uint32_t last_slot() const { return first_slot_ + (parameters_.depth - 1) * slot_bytes(); }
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
