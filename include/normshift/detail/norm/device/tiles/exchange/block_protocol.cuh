// The `block` schedule. A team is one block, so its partial is already the total.
#pragma once

#include "shared_messages.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Partial>
class block_protocol : public protocol<shared_messages<Walker, Partial>> {
public:
  using block_protocol::protocol::protocol;

  template <class Finalize>
  NORMSHIFT_DEVICE void send(const block_tile<Walker>& /*tile*/, int domain, const Partial& own,
                             Finalize finalize) const {
    finalize(domain, own);
  }

  NORMSHIFT_DEVICE void send_for_warp(const block_tile<Walker>& tile, const Partial& own) const {
    *reinterpret_cast<Partial*>(this->messages().warp_slot(tile)) = own;
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
