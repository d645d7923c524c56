// The two schedules whose partials meet in the workspace.
//
// `grid` is one launch. Once a roll call has shown that all its blocks are running, each writes its partials, polls its
// team's messages, and merges them. A team never waits for another.
//
// `two_kernels` needs no polling. The first launch writes each block's partials. The second waits for it to end, merges
// them, and reads the tensors again.
#pragma once

#include "global_messages.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The team of a grid fits the device, so a `short_total` will do for its messages. That of two launches may have any
/// number of blocks.
template <class Walker, class Partial, class Total>
class workspace_protocol : public protocol<global_messages<Walker, Partial, Total>> {
public:
  using workspace_protocol::protocol::protocol;

  template <class Finalize>
  NORMSHIFT_DEVICE void send(const block_tile<Walker>& tile, int domain, const Partial& own, Finalize finalize) const {
    // A team of one block is in a grid only for the final sums.
    if (!tile.has(feature::through_workspace)) return finalize(domain, own);
    this->messages().write(tile, domain, own);
  }

  NORMSHIFT_DEVICE void wait(const block_tile<Walker>& tile) const {
    if (tile.has(feature::two_launches)) wait_for_previous_kernel();
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
