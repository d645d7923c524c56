// The all-reduce: from a partial in each thread of a team to each domain's total in each of its blocks. A block reduces
// its own threads' partials. How those of the blocks then meet is the protocol, of which each schedule has one.
#pragma once

#include "block_reduce.cuh"
#include "protocol.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Protocol>
class team_exchange : public Protocol {
public:
  NORMSHIFT_DEVICE explicit team_exchange(const norm_parameters& parameters)
      : Protocol(parameters), reduction_(parameters.reduction) {}

  /// Hands in what the thread's first walk gave. The whole block must call.
  template <class Tile, class Pass>
  NORMSHIFT_DEVICE void contribute(const Tile& tile, const Pass& pass, const typename Pass::accumulator& sums) const {
    if (tile.has(feature::warps_send)) {
      const auto total = subwarp_reduce(merge_columns(pass.column_partials(sums)), warp_size_log2);
      if (tile.role.thread % warp_size == 0) this->send_for_warp(tile, total);
    } else {
      store_thread_partials(tile, reduction_, pass.column_partials(sums));
    }
    pass.keep_column_sums(sums);
    sync_block();
  }

  /// Reduces what the threads have handed in, unless their warps have sent it already.
  template <class Tile, class Pass>
  NORMSHIFT_DEVICE void send_for_block(const Tile& tile, const Pass& pass) const {
    using partial = typename Pass::partial;
    reduce_thread_partials<partial>(tile, reduction_, [&](int domain, const partial& own) {
      this->send(tile, domain, own, [&](int finished, const partial& total) { pass.finalize(finished, total); });
    });
  }

  /// Every block merges the same partials in the same order, so all get the same bits.
  template <class Tile, class Pass>
  NORMSHIFT_DEVICE void receive_totals(const Tile& tile, const Pass& pass) const {
    this->wait(tile);
    this->receive(tile, [&](int domain, const typename Pass::partial& total) { pass.finalize(domain, total); });
    sync_block();
    pass.write_small_outputs();
  }

private:
  const reduction_layout& reduction_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
