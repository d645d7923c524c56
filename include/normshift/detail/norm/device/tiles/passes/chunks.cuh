// A long walk is summed in chunks, so that its rounding errors do not grow with it.
#pragma once

#include "../../reduce/partials.cuh"
#include "../parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A thread's walk down its rows, which calls `add(accumulator, step)`. Each chunk starts from nothing, and the
/// chunks are merged. Unlike a compensated sum, that adds no work to a step. The total so far waits at the end of
/// shared memory: few walks are long, and none has registers to spare.
template <class Accumulator, class Storage, class Add, class Merge>
NORMSHIFT_DEVICE Accumulator sum_in_chunks(const shared_layout& layout, Storage& storage, Add add, Merge merge_chunks) {
  Accumulator gathered = {};
  const auto end_chunk = [&](int steps_done, bool is_last) {
    auto* const end = reinterpret_cast<Accumulator*>(shared_memory() + rarely_read(layout).bytes);
    Accumulator& earlier = end[-1 - hidden_from_optimiser(thread_index())];
    if (steps_done > chunk_steps) gathered = merge_chunks(earlier, gathered);
    if (is_last) return;
    earlier = gathered;
    gathered = {};
  };
  storage.first_walk([&](const auto& step) { add(gathered, step); }, end_chunk);
  return gathered;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
