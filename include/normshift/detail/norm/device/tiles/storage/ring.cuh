// Storage in a ring buffer in shared memory. Each thread has its own, so only transposed operands need barriers.
//
// The ring is both the prefetch queue and the place where data waits between the two walks. The first walk goes down
// the rows and leaves the last `depth` packs in the ring. The second goes back up: it starts on what is on chip, and
// refills each slot it frees with a pack that is as recent, and so as likely to be in L2, as can be.
#pragma once

#include "stash.cuh"
#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward, class Build>
class ring_storage {
  /// Only a general build masks packs. The others unroll their first loads instead.
  static constexpr bool masks = Build::value.is_general();
  static constexpr int lookahead = lookahead_of(Backward, Build::value);
  static constexpr bool stashes = Build::value.stashes();
  static constexpr bool chunks = Build::value.has_chunks();
  static constexpr bool transposes = Walker::kind == walker_kind::transposing;
  static constexpr feature_set supported = build_of(Walker::kind, Backward, Build::value).supported;

public:
  using element = typename Walker::element;
  static constexpr stage_set possible = Build::value.stages.possible;
  static constexpr bool sums = (possible & rounded_stages<Backward>) != 0;

  class step : public step_output<Walker, possible, masks> {
  public:
    NORMSHIFT_DEVICE step(const ring_storage& storage, int index, uint32_t slot)
        : step_output<Walker, ring_storage::possible, masks>(storage.walk_, index), storage_(storage), index_(index),
          slot_(slot) {}

    NORMSHIFT_DEVICE pack_values<element> load(operand which) const {
      if constexpr (transposes) {
        if (walker().is_transposed(which)) return walker().load_elements(pack_slot(which));
      }
      if constexpr (may_widen) {
        if (this->reader().is_narrow(which))
          return this->reader().widened_pack(load_shared<uint64_t>(pack_slot(which)));
      }
      if (!is_broadcast(which)) return widen_pack<element>(load_shared_pack(pack_slot(which)));
      pack_values<element> same;
      const statistic_t<element> value = widen(*this->broadcast_element(which));
      unrolled<Walker::elements>([&](int i) { same[i] = value; });
      return same;
    }
    NORMSHIFT_DEVICE uint32_t load_mask() const { return load_shared<uint32_t>(mask_slot()) >> this->mask().shift; }

    NORMSHIFT_DEVICE void store(operand which, const pack_bits& pack) const {
      if constexpr (transposes) {
        if (walker().is_transposed(which)) return walker().store_elements(output_slot(which), pack);
      }
      this->write(which, pack, storage_.has(feature::evicts_outputs));
    }

    /// Whether the thread has a pack to move between this tensor and the ring.
    NORMSHIFT_DEVICE bool moves([[maybe_unused]] operand which) const {
      if constexpr (transposes) {
        if (walker().is_transposed(which)) return walker().carries(index_);
      }
      return this->valid() != 0;
    }

    /// Writes the transposed outputs, once all threads have stored their elements.
    NORMSHIFT_DEVICE void carry_out() const {
      const cache_policy policy = make_cache_policy(storage_.has(feature::evicts_outputs));
      for_each_operand<written_operands<Backward> & ring_storage::possible>([&](operand which) {
        if (storage_.has(which) && walker().is_transposed(which) && moves(which))
          store_pack(this->address(which), load_shared_pack(walker().carried_pack(output_slot(which))), policy);
      });
    }

    /// Rounds a sum, and has it loaded in place of its augend from now on.
    NORMSHIFT_DEVICE pack_values<element> keep_sum(const pack_values<element>& sum) const {
      const pack_bits pack = narrow_pack<element>(sum);
      store_shared(pack_slot(augend), pack);
      if (storage_.walk_.stores_sum() &&
          (storage_.has(feature::keeps_sum) || index_ < storage_.first_past_stash() - storage_.depth_))
        this->write(sum_operand, pack, storage_.has(feature::evicts_outputs) && index_ >= storage_.first_evicted_step_);
      return widen_pack<element>(pack);
    }

    /// Starts to copy all that both walks read.
    NORMSHIFT_DEVICE void fetch_kept(cache_policy policy, bool wanted = true, bool is_second_walk = false) const {
      // The last pack of a short plane or row may lie past the tensor's end.
      if (!transposes && this->valid() == 0) return;
      if constexpr (sums) {
        fetch<kept_operands & ~augend_only>(policy, wanted);
        if (storage_.walk_.reads_sum(is_second_walk)) {
          copy(sum_operand, pack_slot(augend), policy, wanted);
        } else {
          fetch<augend_and_addends>(storage_.has(sum_operand) ? storage_.last_use() : policy, wanted);
        }
      } else {
        fetch<kept_operands>(policy, wanted);
      }
      if constexpr (Backward && (ring_storage::possible & masking_stages) != 0) {
        if (this->features().uses(masking_stages))
          copy_word_async(mask_slot(), this->mask().word, wanted && this->valid() != 0);
      }
    }

    /// What only the second walk reads needs a short queue and no more.
    NORMSHIFT_DEVICE void fetch_queued(bool wanted = true) const {
      if (this->features().uses(queued_operands) && (transposes || this->valid() != 0))
        fetch<queued_operands>(storage_.last_use(), wanted);
    }

  private:
    static constexpr bool may_widen = Backward && line_reader<element, ring_storage::possible>::may_widen;

    NORMSHIFT_DEVICE const Walker& walker() const { return storage_.walk_.walker; }

    /// Such an operand is no more than a few values, which L1 keeps.
    NORMSHIFT_DEVICE bool is_broadcast(operand which) const {
      return which == dy_operand && storage_.has(feature::broadcast_dy);
    }

    template <stage_set Operands>
    NORMSHIFT_DEVICE void fetch(cache_policy policy, bool wanted) const {
      for_each_operand<Operands & ring_storage::possible>([&](operand which) {
        if (storage_.has(which) && !is_broadcast(which)) copy(which, pack_slot(which), policy, wanted);
      });
    }

    NORMSHIFT_DEVICE void copy(operand which, uint32_t slot, cache_policy policy, bool wanted) const {
      if constexpr (transposes) {
        wanted &= moves(which);
        if (walker().is_transposed(which)) slot = walker().carried_pack(slot);
      }
      if constexpr (may_widen) {
        if (this->reader().is_narrow(which)) {
          copy_word_async(slot, reinterpret_cast<const uint64_t*>(this->address(which)), wanted);
          return;
        }
      }
      if constexpr ((supported & feature::skewed_planes) != 0) {
        if (storage_.has(feature::skewed_planes)) {
          const packed_record& record = rarely_read(storage_.walk_.records[which]);
          if (this->address(which) == record.last_pack) {
            copy_part(slot, record.last_pack, record.last_bytes);
            return;
          }
        }
      }
      if constexpr ((supported & feature::short_row) != 0) {
        if (!this->is_whole())
          return copy_part(slot, this->address(which), count_bits(this->valid()) * uint32_t{sizeof(element)});
      }
      copy_pack_async(slot, this->address(which), policy, wanted);
    }

    NORMSHIFT_DEVICE uint32_t pack_slot(operand which) const {
      if (which == x_operand) return slot_;
      if (which == dy_operand) return storage_.slots_.dy_of(slot_);
      const uint32_t queued =
          storage_.slots_.first() + static_cast<uint32_t>(index_) % lookahead * storage_.slots_.bytes();
      return ((kept_operands >> which & 1U) != 0 ? slot_ : queued) + storage_.walk_.records[which].ring;
    }

    NORMSHIFT_DEVICE uint32_t output_slot(operand which) const {
      return storage_.slots_.first() + storage_.walk_.records[which].ring;
    }

    NORMSHIFT_DEVICE uint32_t mask_slot() const { return storage_.slots_.mask_of(slot_); }

    const ring_storage& storage_;
    int index_;
    uint32_t slot_;
  };

  NORMSHIFT_DEVICE ring_storage(const tile_launch<Walker>& launch, const block_tile<Walker>& tile)
      : walk_(launch, tile), depth_(launch.parameters.depth), first_evicted_step_(launch.parameters.first_evicted_step),
        slots_(launch.parameters, tile.role.thread), slot_(slots_.first()),
        stash_(launch.parameters, tile.features, walk_.steps) {}

  /// Brings this many steps as far as L2.
  NORMSHIFT_DEVICE void prefetch_first(int steps) const {
    NORMSHIFT_NO_UNROLL
    for (int index = 0; index < smaller(steps, walk_.steps); ++index) {
      const step early(*this, index, slots_.first());
      if (early.moves(x_operand)) prefetch(early.address(x_operand));
      if (Backward && early.moves(dy_operand)) prefetch(early.address(dy_operand));
    }
  }

  /// Asks for the first steps. In a launch with only a second walk the ring is only a queue, and the plan makes it no
  /// deeper than the lookahead.
  NORMSHIFT_DEVICE void start() const {
    const bool down = has(feature::reduces);
    const cache_policy policy = make_cache_policy(down ? has(feature::evicts_from_start) : has(feature::evicts_inputs));
    const int direction = down ? 1 : -1;
    int index = down ? 0 : walk_.steps - 1;
    uint32_t slot = down ? slots_.first() : slots_.last();
    const int count = has(feature::reduces | feature::applies) ? walk_.steps : 0;
    const auto start_one = [&](int started) {
      if (!masks || started < count) {
        const step early(*this, index, slot);
        early.fetch_kept(policy, started < count);
        if (!down) early.fetch_queued(started < count);
      }
      commit_copies();
      index += direction;
      slot += direction * slots_.bytes();
    };
    if constexpr (masks) {
      NORMSHIFT_NO_UNROLL
      for (int started = 0; started < lookahead; ++started) start_one(started);
    } else {
      unrolled<lookahead>(start_one);
    }
  }

  /// `end_chunk` is as in `for_each_step`.
  template <class Visit, class EndChunk>
  NORMSHIFT_DEVICE void first_walk(Visit visit, EndChunk end_chunk) {
    uint32_t ahead = slots_.next(slots_.first() + (lookahead - 1) * slots_.bytes());
    const auto take_step = [&](int index) {
      take(index, visit, false);
      fetch_ahead(index + lookahead, ahead);
      slot_ = slots_.next(slot_);
      ahead = slots_.next(ahead);
    };
    if constexpr (stashes) {
      for_each_step_with_pause(
          walk_.steps, first_past_stash() - lookahead, [&] { stash_.fill(slots_, ahead); }, end_chunk, take_step);
    } else {
      for_each_step<chunks>(walk_.steps, end_chunk, take_step);
    }
  }

  /// Between the walks. Asks for what only the second one reads.
  NORMSHIFT_DEVICE void turn_round() const {
    if (!walk_.features.uses(queued_operands) || !has(feature::applies)) return;
    NORMSHIFT_NO_UNROLL
    for (int index = walk_.steps - 1; index >= walk_.steps - lookahead; --index) {
      if (index >= 0) step(*this, index, slot_).fetch_queued();
      commit_copies();
    }
  }

  template <class Visit>
  NORMSHIFT_DEVICE void second_walk(Visit visit) {
    const int depth = depth_;
    int index = walk_.steps - 1;
    const auto walk_up_to = [&](int last, bool refills) {
      NORMSHIFT_NO_UNROLL
      for (; index >= last; --index) {
        slot_ = slots_.previous(slot_);
        take(index, visit, true);
        only_where(refills && index >= depth,
                   [&](bool wanted) { step(*this, index - depth, slot_).fetch_kept(last_use(), wanted, true); });
        only_where(index >= lookahead,
                   [&](bool wanted) { step(*this, index - lookahead, slot_).fetch_queued(wanted); });
        commit_copies();
      }
    };
    if constexpr (stashes) {
      // The slots that the first steps free are for the stash. Both parts share one copy of the loop.
      NORMSHIFT_NO_UNROLL
      for (bool drained = false;; drained = true) {
        walk_up_to(drained ? 0 : first_past_stash(), drained);
        if (drained) return;
        stash_.drain(slots_, slot_);
      }
    } else {
      walk_up_to(0, true);
    }
  }

private:
  static constexpr stage_set kept_operands = read_in_both_walks<Backward>;
  static constexpr stage_set queued_operands = read_in_second_walk<Backward>;
  static constexpr operand augend = augend_operand<Backward>;
  static constexpr stage_set augend_only = bit_of(augend);
  static constexpr stage_set augend_and_addends = augend_only | read_in_first_walk<Backward>;

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return walk_.features.has(any_of); }
  NORMSHIFT_DEVICE bool has(operand which) const { return walk_.features.has(which); }
  NORMSHIFT_DEVICE cache_policy last_use() const { return make_cache_policy(has(feature::evicts_inputs)); }

  /// A step passes between two barriers if it has transposed operands: others have fetched what a thread reads, and
  /// will refill that slot, or write what the thread has stored.
  template <class Visit>
  NORMSHIFT_DEVICE void take(int index, Visit& visit, [[maybe_unused]] bool is_second_walk) const {
    wait_for_copies<lookahead - 1>();
    const step own(*this, index, slot_);
    if constexpr (transposes) {
      const bool is_shared = is_second_walk || has(feature::transposed & ~feature::transposed_result);
      if (is_shared) sync_block();
      if (own.is_whole()) visit(own);
      if (is_shared) sync_block();
      if (is_second_walk) own.carry_out();
    } else {
      visit(own);
    }
  }

  /// Calls `fetch(wanted)`. The few warps of a stashing build would wait out a branch, so there the copies themselves
  /// take the condition.
  template <class Fetch>
  NORMSHIFT_DEVICE static void only_where(bool condition, Fetch fetch) {
    if (stashes || condition) fetch(condition);
  }

  /// What will still be in the ring for the second walk is not read from L2 again.
  NORMSHIFT_DEVICE void fetch_ahead(int index, uint32_t slot) const {
    only_where(index < walk_.steps, [&](bool exists) {
      const step ahead(*this, index, slot);
      const bool evicts = index >= first_evicted_step_;
      only_where(exists && evicts, [&](bool wanted) { ahead.fetch_kept(make_cache_policy(true), wanted); });
      only_where(exists && !evicts, [&](bool wanted) { ahead.fetch_kept(make_cache_policy(false), wanted); });
    });
    commit_copies();
  }

  /// From here on, each step takes the slot of one that waits in the stash.
  NORMSHIFT_DEVICE int first_past_stash() const { return walk_.steps - stash_.steps(); }

  walk_context<Walker> walk_;
  const int &depth_, &first_evicted_step_;
  ring_slots slots_;
  uint32_t slot_; // Where the next step down is, which is one past the next step up.
  register_stash<Backward, stashes ? most_stashed_steps(Backward, sizeof(element)) : 0> stash_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
