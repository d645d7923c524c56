// From the C structs to the shift calls.
#pragma once

#include "conversions.hpp"

namespace normshift_c {

inline ns::status call_shift(bool backward, const normshift_shift& given, const normshift_shift_extras& extras) {
  const auto with = [&](const auto& pattern) {
    jit::config config = config_of(given.dtype, extras.activation, extras.negative_slope);
    config.float_parameters = extras.float_parameters != 0;
    const auto source = view_of<const void>(given.source);
    const auto target = view_of<void>(given.target);
    const bool prepares = extras.prepare_only != 0;
    auto* const stream = static_cast<cudaStream_t>(given.stream);
    ns::known_norm<void> norm = {extras.mean, extras.rstd, extras.gamma, extras.beta, extras.groups, extras.variance};
    if (extras.epsilon != nullptr) norm.epsilon = *extras.epsilon;
    const bool has_norm = norm.mean != nullptr || norm.rstd != nullptr || norm.variance != nullptr ||
                          norm.gamma != nullptr || norm.beta != nullptr;
    if (!backward && has_norm)
      return jit::run(ns::shift_forward_args<void>{source, target, prepares}, norm, pattern, config, stream);
    if (!backward) return jit::run(ns::shift_forward_args<void>{source, target, prepares}, pattern, config, stream);
    return jit::run(ns::shift_backward_args<void>{source, target, view_of<const void>(extras.x), prepares}, pattern,
                    config, stream);
  };
  switch (given.pattern) {
  case NORMSHIFT_SHIFTNET: return with(ns::shiftnet{given.size, given.dilation});
  case NORMSHIFT_TEMPORAL: return with(ns::temporal_shift{given.size});
  case NORMSHIFT_AXIAL: return with(ns::axial_shift{to_int(given.axis), given.size, given.dilation});
  case NORMSHIFT_FOUR_WAY: return with(ns::four_way_shift{given.size});
  case NORMSHIFT_OFFSET_TABLE: return with(ns::offset_table{extras.offsets, given.size});
  default: return {ns::status_code::invalid_argument, "pattern is not one of its named values"};
  }
}

} // namespace normshift_c
