// The `two_kernels` schedule, which runs anywhere. The first launch writes each block's partials to the workspace. The
// second waits for it to end, merges them, and reads the tensors again.
#pragma once

#include "global_messages.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A team may have any number of blocks here, so their messages need a compensated sum.
template <class Walker, class Partial>
class two_launch_protocol : public protocol<global_messages<Walker, Partial, long_total<Partial>>> {
public:
  using two_launch_protocol::protocol::protocol;

  template <class Finalize>
  NORMSHIFT_DEVICE void send(const block_tile<Walker>& tile, int domain, const Partial& own,
                             Finalize /*finalize*/) const {
    this->messages().write(tile, domain, own);
  }

  NORMSHIFT_DEVICE void wait() const { wait_for_previous_kernel(); }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
