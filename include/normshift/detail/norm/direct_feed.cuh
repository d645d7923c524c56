// Feeds a thread single elements straight from global memory, with the interface of `ring_feed`.
#pragma once

#include "step.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward>
class direct_feed {
public:
  using element = typename Walker::element;

  struct inputs {
    element x, dy, residual;
  };

  class step : public step_output<Walker, false> {
  public:
    NORMSHIFT_DEVICE step(const direct_feed& feed, int index, const inputs& loaded)
        : step_output<Walker, false>(feed.parameters_, feed.walker_, index), loaded_(loaded) {}

    NORMSHIFT_DEVICE typename step_output<Walker, false>::values load(operand which) const {
      if (which == x_operand) return {{widen(loaded_.x)}};
      return {{widen(which == dy_operand ? loaded_.dy : loaded_.residual)}};
    }
    NORMSHIFT_DEVICE uint32_t load_mask() const { return *this->mask_word() >> this->mask_shift(); }

  private:
    inputs loaded_;
  };

  NORMSHIFT_DEVICE explicit direct_feed(const tile<Walker>& share)
      : parameters_(share.parameters), walker_(share), steps_(share.steps()) {}

  NORMSHIFT_DEVICE void start_down() {}
  NORMSHIFT_DEVICE void start_up(bool /*walked_down*/) {}

  template <class Visit>
  NORMSHIFT_DEVICE void walk_down(Visit visit) {
    walk(0, 1, Backward, visit);
  }

  template <class Visit>
  NORMSHIFT_DEVICE void walk_up(Visit visit) {
    walk(steps_ - 1, -1, true, visit);
  }

private:
  static constexpr int batch = 4; // Loads in flight together.

  NORMSHIFT_DEVICE inputs fetch(int index, bool wants_residual) const {
    const typename Walker::place at = walker_.locate(index);
    const auto read = [&](operand which) {
      return *reinterpret_cast<const element*>(parameters_.operands[which].base + walker_.offset(which, at));
    };
    inputs loaded = {};
    loaded.x = read(x_operand);
    if (Backward) loaded.dy = read(dy_operand);
    if (wants_residual && parameters_.operands[residual_operand].base != nullptr)
      loaded.residual = read(residual_operand);
    return loaded;
  }

  /// The batch moves up a place after each visit, so that the visitor's code is there only once.
  template <class Visit>
  NORMSHIFT_DEVICE void walk(int first, int direction, bool wants_residual, Visit visit) const {
    registers<inputs, batch> queue = {};
    NORMSHIFT_NO_UNROLL
    for (int done = 0; done < steps_; ++done) {
      if (done % batch == 0) {
        unrolled<batch>([&](int i) {
          if (done + i < steps_) queue[i] = fetch(first + (done + i) * direction, wants_residual);
        });
      }
      visit(step(*this, first + done * direction, queue[0]));
      unrolled<batch - 1>([&](int i) { queue[i] = queue[i + 1]; });
    }
  }

  const norm_parameters& parameters_;
  Walker walker_;
  int steps_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
