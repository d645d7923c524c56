// Where in shared memory a thread's ring is. A slot is the address of a pack of x. A thread's slots lie a whole block's
// packs apart.
#pragma once

#include "../tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

class ring_slots {
public:
  NORMSHIFT_DEVICE ring_slots(const norm_parameters& parameters, int thread)
      : shared_(parameters.shared), threads_(parameters.tiling.threads), depth_(parameters.depth),
        first_(shared_base_address() + thread * pack_bytes) {}

  NORMSHIFT_DEVICE uint32_t bytes() const { return threads_ * pack_bytes; }
  NORMSHIFT_DEVICE uint32_t first() const { return first_; }
  NORMSHIFT_DEVICE uint32_t last() const { return first_ + (depth_ - 1) * bytes(); }
  NORMSHIFT_DEVICE uint32_t next(uint32_t slot) const { return slot == last() ? first_ : slot + bytes(); }
  NORMSHIFT_DEVICE uint32_t previous(uint32_t slot) const { return slot == first_ ? last() : slot - bytes(); }

  // What a backward keeps with that pack.
  NORMSHIFT_DEVICE uint32_t dy_of(uint32_t slot) const { return slot + shared_.dy_ring; }
  NORMSHIFT_DEVICE uint32_t mask_of(uint32_t slot) const {
    const uint32_t ring = first_ - thread_index() * pack_bytes;
    return ring + shared_.mask_ring + (slot - ring) / 4;
  }

private:
  const shared_layout& shared_;
  const int &threads_, &depth_;
  uint32_t first_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
