// No storage: each walk reads single elements straight from global memory. The interface is that of `ring_storage`.
#pragma once

#include "../passes/channel_values.cuh"
#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward>
class direct_storage {
public:
  using element = typename Walker::element;

  class step : public step_output<Walker, true> {
  public:
    NORMSHIFT_DEVICE step(const direct_storage& storage, int index)
        : step_output<Walker, true>(storage.walk_, index), x_(fetch(x_operand)),
          dy_(Backward ? fetch(dy_operand) : fetched{}) {}

    NORMSHIFT_DEVICE auto load(operand which) const {
      const fetched raw = which == x_operand ? x_ : (which == dy_operand ? dy_ : fetch(which));
      typename step_output<Walker, true>::values loaded;
      unrolled<Walker::elements>([&](int i) { loaded[i] = raw[i].get(); });
      return loaded;
    }

    NORMSHIFT_DEVICE uint32_t load_mask() const {
      uint32_t bits = 0;
      this->for_each_x_offset(
          [&](int i, uint64_t offset) { bits |= (*this->mask_word(offset) >> this->mask_shift(offset) & 1U) << i; });
      return bits;
    }

  private:
    using fetched = registers<raw_value<element>, Walker::elements>;

    NORMSHIFT_DEVICE fetched fetch(operand which) const {
      fetched raw = {};
      this->for_each_element(which, [&](int i, const element* source) { raw[i].load_from(source); });
      return raw;
    }

    fetched x_;
    fetched dy_;
  };

  NORMSHIFT_DEVICE direct_storage(const norm_parameters& parameters, const block_tile<Walker>& tile)
      : walk_(parameters, tile) {}

  NORMSHIFT_DEVICE void start() const {}
  NORMSHIFT_DEVICE void turn_round() const {}

  template <class Visit, class EndChunk>
  NORMSHIFT_DEVICE void first_walk(Visit visit, EndChunk end_chunk) {
    for_each_step<true>(walk_.steps, end_chunk, [&](int index) { visit(step(*this, index)); });
  }

  template <class Visit>
  NORMSHIFT_DEVICE void second_walk(Visit visit) {
    NORMSHIFT_NO_UNROLL
    for (int index = walk_.steps - 1; index >= 0; --index) visit(step(*this, index));
  }

private:
  walk_context<Walker> walk_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
