// Storage in a ring buffer in shared memory. Each thread has its own, so no barrier guards it.
//
// The ring is both the prefetch queue and the place where data waits between the two walks. The first walk goes down
// the rows and leaves the last `depth` packs in the ring. The second goes back up: it starts on what is on chip, and
// refills each slot it frees with a pack that is as recent, and so as likely to be in L2, as can be.
#pragma once

#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Only a `General` build masks packs and sums in chunks. The others unroll their first loads instead.
template <class Walker, bool Backward, bool General, bool Fuses, int Lookahead>
class ring_storage {
public:
  using element = typename Walker::element;
  static constexpr bool fuses = Fuses;

  class step : public step_output<Walker, General> {
  public:
    static constexpr bool fuses = Fuses;

    NORMSHIFT_DEVICE step(const ring_storage& storage, int index, uint32_t slot)
        : step_output<Walker, General>(storage.walk_, index), storage_(storage), index_(index), slot_(slot) {}

    NORMSHIFT_DEVICE pack_values<element> load(operand which) const {
      if (!is_broadcast(which)) return widen_pack<element>(load_shared_pack(pack_slot(which)));
      pack_values<element> same;
      const statistic_t<element> value = widen(*this->broadcast_element(which));
      unrolled<Walker::elements>([&](int i) { same[i] = value; });
      return same;
    }
    NORMSHIFT_DEVICE uint32_t load_mask() const { return load_shared<uint32_t>(mask_slot()) >> this->mask().shift; }

    /// Rounds a sum, and has it loaded in place of its augend from now on.
    NORMSHIFT_DEVICE pack_values<element> keep_sum(const pack_values<element>& sum) const {
      const pack_bits pack = narrow_pack<element>(sum);
      store_shared(pack_slot(augend), pack);
      if (this->has(sum_operand) &&
          (storage_.has(feature::keeps_sum) || index_ < storage_.walk_.steps - storage_.depth_))
        this->store(sum_operand, pack, storage_.has(feature::evicts_outputs) && index_ >= storage_.first_evicted_step_);
      return widen_pack<element>(pack);
    }

    /// Starts to copy all that both walks read.
    NORMSHIFT_DEVICE void fetch_kept(cache_policy policy, bool wanted = true, bool is_second_walk = false) const {
      // A short plane's last pack may lie past the tensor's end.
      if (this->valid() == 0) return;
      if constexpr (Fuses) {
        fetch<kept_operands & ~augend_only>(policy, wanted);
        if (storage_.walk_.reads_sum(is_second_walk)) {
          copy(sum_operand, pack_slot(augend), policy, wanted);
        } else {
          fetch<augend_and_addend>(storage_.has(sum_operand) ? storage_.last_use() : policy, wanted);
        }
      } else {
        fetch<kept_operands>(policy, wanted);
      }
      if (Backward && storage_.has(feature::relu_mask)) copy_word_async(mask_slot(), this->mask().word);
    }

    /// What only the second walk reads needs a short queue and no more.
    NORMSHIFT_DEVICE void fetch_queued() const {
      if (storage_.has(queued_operands) && this->valid() != 0) fetch<queued_operands>(storage_.last_use(), true);
    }

  private:
    /// Such an operand is no more than a few values, which L1 keeps.
    NORMSHIFT_DEVICE bool is_broadcast(operand which) const {
      return which == dy_operand && storage_.has(feature::broadcast_dy);
    }

    template <feature_set Operands>
    NORMSHIFT_DEVICE void fetch(cache_policy policy, bool wanted) const {
      for_each_operand<Operands>([&](operand which) {
        if (this->has(which) && !is_broadcast(which)) copy(which, pack_slot(which), policy, wanted);
      });
    }

    NORMSHIFT_DEVICE void copy(operand which, uint32_t slot, cache_policy policy, bool wanted) const {
      if (Walker::kind == walker_kind::planes && storage_.has(feature::skewed_planes)) {
        const tensor_end& end = rarely_read(storage_.skew_).ends[which];
        if (this->address(which) == end.pack) {
          copy_part(slot, end.pack, end.bytes);
          return;
        }
      }
      copy_pack_async(slot, this->address(which), policy, wanted);
    }

    NORMSHIFT_DEVICE uint32_t pack_slot(operand which) const {
      if (which == x_operand) return slot_;
      if (which == dy_operand) return slot_ + storage_.shared_.dy_ring;
      const uint32_t queued = storage_.first_slot_ + (index_ & (short_lookahead - 1)) * storage_.slot_bytes();
      return ((kept_operands >> which & 1U) != 0 ? slot_ : queued) + storage_.walk_.operands.rare(which).ring;
    }

    NORMSHIFT_DEVICE uint32_t mask_slot() const {
      const uint32_t ring = storage_.first_slot_ - thread_index() * pack_bytes;
      return ring + storage_.shared_.mask_ring + (slot_ - ring) / 4;
    }

    const ring_storage& storage_;
    int index_;
    uint32_t slot_;
  };

  NORMSHIFT_DEVICE ring_storage(const norm_parameters& parameters, const block_tile<Walker>& tile)
      : walk_(parameters, tile), shared_(tile.shared), skew_(parameters.skew), threads_(tile.tiling.threads),
        depth_(parameters.depth), first_evicted_step_(parameters.first_evicted_step),
        first_slot_(shared_base_address() + tile.role.thread * pack_bytes), slot_(first_slot_) {}

  /// Brings two packs as far as L2.
  NORMSHIFT_DEVICE void prefetch_first() const {
    NORMSHIFT_NO_UNROLL
    for (int index = 0; index < smaller(Backward ? 1 : 2, walk_.steps); ++index) {
      const step early(*this, index, first_slot_);
      prefetch(early.address(x_operand));
      if (Backward) prefetch(early.address(dy_operand));
    }
  }

  /// Asks for the first steps. In a launch with only a second walk the ring is only a queue, and the plan makes it no
  /// deeper than the lookahead.
  NORMSHIFT_DEVICE void start() const {
    const bool down = has(feature::reduces);
    const cache_policy policy = make_cache_policy(down ? has(feature::evicts_from_start) : has(feature::evicts_inputs));
    const int direction = down ? 1 : -1;
    int index = down ? 0 : walk_.steps - 1;
    uint32_t slot = down ? first_slot_ : last_slot();
    const int count = has(feature::reduces | feature::applies) ? walk_.steps : 0;
    const auto start_one = [&](int started) {
      if (!General || started < count) {
        const step early(*this, index, slot);
        early.fetch_kept(policy, started < count);
        if (!down) early.fetch_queued();
      }
      commit_copies();
      index += direction;
      slot += direction * slot_bytes();
    };
    if constexpr (General) {
      NORMSHIFT_NO_UNROLL
      for (int started = 0; started < Lookahead; ++started) start_one(started);
    } else {
      unrolled<Lookahead>(start_one);
    }
  }

  /// `end_chunk` is as in `for_each_step`.
  template <class Visit, class EndChunk>
  NORMSHIFT_DEVICE void first_walk(Visit visit, EndChunk end_chunk) {
    uint32_t ahead = next(first_slot_ + (Lookahead - 1) * slot_bytes());
    for_each_step<General>(walk_.steps, end_chunk, [&](int index) {
      wait_for_copies<Lookahead - 1>();
      visit(step(*this, index, slot_));
      fetch_ahead(index + Lookahead, ahead);
      slot_ = next(slot_);
      ahead = next(ahead);
    });
  }

  /// Between the walks. Asks for what only the second one reads.
  NORMSHIFT_DEVICE void turn_round() const {
    if (!has(queued_operands) || !has(feature::applies)) return;
    NORMSHIFT_NO_UNROLL
    for (int index = walk_.steps - 1; index >= walk_.steps - short_lookahead; --index) {
      if (index >= 0) step(*this, index, slot_).fetch_queued();
      commit_copies();
    }
  }

  template <class Visit>
  NORMSHIFT_DEVICE void second_walk(Visit visit) {
    const int depth = depth_;
    NORMSHIFT_NO_UNROLL
    for (int index = walk_.steps - 1; index >= 0; --index) {
      slot_ = previous(slot_);
      wait_for_copies<Lookahead - 1>();
      visit(step(*this, index, slot_));
      if (index >= depth) step(*this, index - depth, slot_).fetch_kept(last_use(), true, true);
      if (index >= Lookahead) step(*this, index - Lookahead, slot_).fetch_queued();
      commit_copies();
    }
  }

private:
  static constexpr feature_set kept_operands = read_in_both_walks<Backward>;
  static constexpr feature_set queued_operands = read_in_second_walk<Backward>;
  static constexpr operand augend = augend_operand<Backward>;
  static constexpr feature_set augend_only = feature_of(augend);
  static constexpr feature_set augend_and_addend = augend_only | feature_of(addend_operand);

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return walk_.features.has(any_of); }
  NORMSHIFT_DEVICE bool has(operand which) const { return walk_.features.has(which); }
  NORMSHIFT_DEVICE cache_policy last_use() const { return make_cache_policy(has(feature::evicts_inputs)); }

  /// What will still be in the ring for the second walk is not read from L2 again.
  NORMSHIFT_DEVICE void fetch_ahead(int index, uint32_t slot) const {
    if (index < walk_.steps) {
      const step ahead(*this, index, slot);
      if (index >= first_evicted_step_) {
        ahead.fetch_kept(make_cache_policy(true));
      } else {
        ahead.fetch_kept(make_cache_policy(false));
      }
    }
    commit_copies();
  }

  // A slot is an address in shared memory. A thread's slots lie a whole block's packs apart.
  NORMSHIFT_DEVICE uint32_t slot_bytes() const { return threads_ * pack_bytes; }
  NORMSHIFT_DEVICE uint32_t last_slot() const { return first_slot_ + (depth_ - 1) * slot_bytes(); }
  NORMSHIFT_DEVICE uint32_t next(uint32_t slot) const {
    return slot == last_slot() ? first_slot_ : slot + slot_bytes();
  }
  NORMSHIFT_DEVICE uint32_t previous(uint32_t slot) const {
    return slot == first_slot_ ? last_slot() : slot - slot_bytes();
  }

  walk_context<Walker> walk_;
  const shared_layout& shared_;
  const plane_skew& skew_;
  const int &threads_, &depth_, &first_evicted_step_;
  uint32_t first_slot_;
  uint32_t slot_; // Where the next step down is, which is one past the next step up.
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
