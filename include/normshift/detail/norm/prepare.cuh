// The start of every tile: a thread for each column reads the small arrays, and leaves its coefficients to the rest.
#pragma once

#include "backward_pass.cuh"
#include "forward_pass.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward, class Activation>
using norm_pass = std::conditional_t<Backward, backward_pass<Walker, Activation>, forward_pass<Walker, Activation>>;

/// To be called ahead of the rows' loads, or these small ones would come back behind them.
template <class Pass, class Walker>
NORMSHIFT_DEVICE auto load_column(const Pass& pass, const tile<Walker>& share, int slot) {
  using element = typename Pass::element;
  column_inputs<element> inputs{channel_values<element>(share.parameters)};
  if (share.holds(slot)) {
    const column_place place = share.place(slot);
    inputs.channel.load(place.sample, place.channel);
    inputs.given = pass.read_given(place);
  }
  return inputs;
}

/// `early` is what `load_column` gave for the slot with the thread's own index.
template <class Pass, class Walker>
NORMSHIFT_DEVICE void prepare_columns(const Pass& pass, const tile<Walker>& share,
                                      const column_inputs<typename Pass::element>& early) {
  if (share.holds(thread_index())) pass.prepare_column(thread_index(), early);
  NORMSHIFT_NO_UNROLL
  for (int slot = thread_index() + block_threads(); slot < share.slots(); slot += block_threads()) {
    pass.prepare_column(slot, load_column(pass, share, slot));
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
