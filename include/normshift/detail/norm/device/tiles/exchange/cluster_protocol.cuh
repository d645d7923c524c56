// The `cluster` schedule, through distributed shared memory.
//
//   1. Each block tells its mbarrier how many bytes to expect. A cluster barrier, which passes while the first rows are
//      loading, keeps any block from sending before all have done so.
//   2. Each block stores its partials into the shared memory of every block, its own included.
//   3. Each waits for its mbarrier, and merges. It cannot end before then, so nothing is sent to a block that is gone.
#pragma once

#include "shared_messages.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Partial>
class cluster_protocol : public protocol<shared_messages<Walker, Partial>> {
public:
  using cluster_protocol::protocol::protocol;

  NORMSHIFT_DEVICE void begin_tile(const block_tile<Walker>& tile) const {
    in_first_thread([&] {
      init_mbarrier(this->messages().mbarrier());
      expect_bytes(this->messages().mbarrier(), this->messages().bytes_for(tile.domains));
    });
    cluster_arrive();
  }

  NORMSHIFT_DEVICE void before_first_walk(const block_tile<Walker>& /*tile*/) const { cluster_wait(); }

  template <class Finalize>
  NORMSHIFT_DEVICE void send(const block_tile<Walker>& tile, int domain, const Partial& own,
                             Finalize /*finalize*/) const {
    broadcast(tile, own, this->messages().slot(domain, tile.role.rank));
  }

  NORMSHIFT_DEVICE void send_for_warp(const block_tile<Walker>& tile, const Partial& own) const {
    broadcast(tile, own, this->messages().warp_slot(tile));
  }

  NORMSHIFT_DEVICE void wait(const block_tile<Walker>& /*tile*/) const {
    wait_for_bytes(this->messages().mbarrier(), 0);
  }

private:
  NORMSHIFT_DEVICE void broadcast(const block_tile<Walker>& tile, const Partial& own, uint64_t* slot) const {
    const typename shared_messages<Walker, Partial>::sealed sealed(own);
    NORMSHIFT_NO_UNROLL
    for (int rank = 0; rank < static_cast<int>(tile.tiling.team_size.value); ++rank)
      sealed.send(this->messages().mbarrier(), rank, slot);
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
