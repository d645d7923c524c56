// Feeds a thread single elements straight from global memory, with the interface of `ring_feed`.
#pragma once

#include "channel_values.cuh"
#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward>
class direct_feed {
public:
  using element = typename Walker::element;

  class step : public step_output<Walker, false> {
  public:
    NORMSHIFT_DEVICE step(const direct_feed& feed, int index)
        : step_output<Walker, false>(feed.parameters_, feed.walker_, index), x_(fetch(x_operand)),
          dy_(Backward ? fetch(dy_operand) : fetched{}) {}

    NORMSHIFT_DEVICE auto load(operand which) const {
      const fetched pending = which == x_operand ? x_ : (which == dy_operand ? dy_ : fetch(which));
      typename step_output<Walker, false>::values loaded;
      unrolled<Walker::elements>([&](int i) { loaded[i] = pending[i].get(); });
      return loaded;
    }

    NORMSHIFT_DEVICE uint32_t load_mask() const {
      uint32_t bits = 0;
      this->for_each_x_offset(
          [&](int i, uint64_t offset) { bits |= (*this->mask_word(offset) >> this->mask_shift(offset) & 1U) << i; });
      return bits;
    }

  private:
    using fetched = registers<pending_value<element>, Walker::elements>;

    NORMSHIFT_DEVICE fetched fetch(operand which) const {
      fetched pending = {};
      this->for_each_element(which, [&](int i, const element* source) { pending[i].load_from(source); });
      return pending;
    }

    fetched x_;
    fetched dy_;
  };

  NORMSHIFT_DEVICE explicit direct_feed(const tile<Walker>& share)
      : parameters_(share.parameters), walker_(share), steps_(share.steps()) {}

  NORMSHIFT_DEVICE void start(const norm_stages& /*stages*/) const {}
  NORMSHIFT_DEVICE void turn_round() const {}

  template <class Visit, class EndStretch>
  NORMSHIFT_DEVICE void walk_down(Visit visit, EndStretch end_stretch) {
    for_each_step<true>(steps_, end_stretch, [&](int index) { visit(step(*this, index)); });
  }

  template <class Visit>
  NORMSHIFT_DEVICE void walk_up(Visit visit) {
    NORMSHIFT_NO_UNROLL
    for (int index = steps_ - 1; index >= 0; --index) visit(step(*this, index));
  }

private:
  const norm_parameters& parameters_;
  Walker walker_;
  int steps_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
