// Registers as more room between the two walks. An SM has as many bytes of them as of shared memory.
//
// Code can only name registers one by one, so no walk loops over them. The ring hands a run of its slots over all at
// once, just before it would overwrite them, and takes them back as soon as the second walk has freed those slots.
#pragma once

#include "ring_slots.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Holds the steps just before those that stay in the ring: `Capacity` at most, which may be 0.
template <bool Backward, int Capacity>
class register_stash {
public:
  NORMSHIFT_DEVICE register_stash(const norm_parameters& parameters, const launch_features& features, int walk_steps)
      : features_(features), steps_(Capacity > 0 ? clamped(walk_steps - parameters.depth, 0, parameters.stash) : 0) {}

  NORMSHIFT_DEVICE int steps() const { return steps_; }

  /// The loads of all those steps must have landed.
  NORMSHIFT_DEVICE void fill(const ring_slots& slots, uint32_t first) {
    for_each_slot(slots, first, [&](kept_step& kept, uint32_t slot) {
      kept.x = load_shared_pack(slot);
      if (Backward) kept.dy = load_shared_pack(slots.dy_of(slot));
      if (has_mask()) kept.mask = load_shared<uint32_t>(slots.mask_of(slot));
    });
  }

  NORMSHIFT_DEVICE void drain(const ring_slots& slots, uint32_t first) {
    for_each_slot(slots, first, [&](const kept_step& kept, uint32_t slot) {
      store_shared(slot, kept.x);
      if (Backward) store_shared(slots.dy_of(slot), kept.dy);
      if (has_mask()) store_shared(slots.mask_of(slot), kept.mask);
    });
  }

private:
  struct kept_step {
    pack_bits x, dy;
    uint32_t mask;
  };

  NORMSHIFT_DEVICE bool has_mask() const { return Backward && features_.uses(masking_stages); }

  template <class Move>
  NORMSHIFT_DEVICE void for_each_slot(const ring_slots& slots, uint32_t slot, Move move) {
    if constexpr (Capacity > 0) {
      unrolled<Capacity>([&](int i) {
        if (i < steps_) move(kept_[i], slot);
        slot = slots.next(slot);
      });
    }
  }

  const launch_features& features_;
  int steps_;
  kept_step kept_[Capacity > 0 ? Capacity : 1];
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
