// From the C structs to the shift calls.
#pragma once

#include "kernel_table.hpp"

#include <normshift/shift.cuh>

namespace normshift_c {

/// The patterns that are formulas, in one kernel. A block asks its pattern only once for each channel.
struct formula_pattern {
  int kind;
  ns::shiftnet window;
  ns::temporal_shift temporal;
  ns::axial_shift axial;
  ns::four_way_shift four_way;

  __device__ ns::shift_offset operator()(int64_t channel, ns::shift_domain domain) const {
    if (kind == NORMSHIFT_SHIFTNET) return window(channel, domain);
    if (kind == NORMSHIFT_TEMPORAL) return temporal(channel, domain);
    return kind == NORMSHIFT_AXIAL ? axial(channel, domain) : four_way(channel, domain);
  }

  template <class Question>
  auto ask(Question question) const {
    if (kind == NORMSHIFT_SHIFTNET) return question(window);
    if (kind == NORMSHIFT_TEMPORAL) return question(temporal);
    return kind == NORMSHIFT_AXIAL ? question(axial) : question(four_way);
  }
  ns::status check(ns::shift_domain domain) const {
    return ask([&](const auto& pattern) { return pattern.check(domain); });
  }
  ns::shift_hint hint(ns::shift_domain domain) const {
    return ask([&](const auto& pattern) { return pattern.hint(domain); });
  }
};

template <class T, class Activation>
ns::status call_shift(bool backward, const normshift_shift& given, const normshift_shift_extras& extras,
                      const Activation& activation) {
  const auto with = [&](const auto& pattern) {
    const auto source = view_of<const T>(given.source);
    const auto target = view_of<T>(given.target);
    auto* const stream = static_cast<cudaStream_t>(given.stream);
    if (!backward) return ns::shift_forward(ns::shift_forward_args<T>{source, target}, pattern, activation, stream);
    return ns::shift_backward(ns::shift_backward_args<T>{source, target, view_of<const T>(extras.x)}, pattern,
                              activation, stream);
  };
  if (given.pattern == NORMSHIFT_OFFSET_TABLE) return with(ns::offset_table{extras.offsets, given.size});
  if (given.pattern < NORMSHIFT_SHIFTNET || given.pattern > NORMSHIFT_FOUR_WAY)
    return {ns::status_code::invalid_argument, "pattern is not one of its named values"};
  return with(formula_pattern{given.pattern,
                              {given.size, given.dilation},
                              {given.size},
                              {to_int(given.axis), given.size, given.dilation},
                              {given.size}});
}

} // namespace normshift_c
