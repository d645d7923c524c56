// Shift: each channel moves by its own whole number of places, and zeros come in at the border.
//
// Every call checks its arguments, queues one kernel on `stream` and returns. `Layout` chooses which tuned kernels are
// compiled.
#pragma once

#include "activations.cuh"
#include "detail/shift/host/compiled_kernels.cuh"
#include "shift_args.hpp"
#include "shift_patterns.cuh"

NORMSHIFT_BEGIN_NAMESPACE
NORMSHIFT_BEGIN_LAUNCHERS

/// The activation comes before the shift, so the border stays 0.
template <class Layout = any_layout, class T, class Pattern, class Activation>
status shift_forward(const shift_forward_args<T>& args, const Pattern& pattern, const Activation& activation,
                     cudaStream_t stream) {
  return detail::run_shift<Layout, T, detail::shift_work::activates>(detail::lower(args), pattern, activation, stream);
}

template <class Layout = any_layout, class T, class Pattern>
status shift_forward(const shift_forward_args<T>& args, const Pattern& pattern, cudaStream_t stream) {
  return shift_forward<Layout>(args, pattern, identity{}, stream);
}

/// Norm, activation and shift in one pass. Backward is `shift_backward` without an activation, and then the norm's.
template <class Layout = any_layout, class T, class Parameter, class Pattern, class Activation>
status shift_forward(const shift_forward_args<T>& args, const known_norm<T, Parameter>& norm, const Pattern& pattern,
                     const Activation& activation, cudaStream_t stream) {
  static_assert(std::is_same_v<Parameter, T> || std::is_same_v<Parameter, float>,
                "parameters must have the element type or float");
  return detail::run_shift<Layout, T, detail::shift_work::normalises>(
      detail::lower(args, norm, std::is_same_v<Parameter, float>), pattern, activation, stream);
}

/// Takes the pattern and the activation of the forward call.
template <class Layout = any_layout, class T, class Pattern, class Activation>
status shift_backward(const shift_backward_args<T>& args, const Pattern& pattern, const Activation& activation,
                      cudaStream_t stream) {
  // Without an activation, backward is forward with the offsets negated, and shares its kernels.
  constexpr bool differentiates = !std::is_same_v<Activation, identity>;
  constexpr auto work = differentiates ? detail::shift_work::differentiates : detail::shift_work::activates;
  return detail::run_shift<Layout, T, work>(detail::lower(args, differentiates), pattern, activation, stream);
}

template <class Layout = any_layout, class T, class Pattern>
status shift_backward(const shift_backward_args<T>& args, const Pattern& pattern, cudaStream_t stream) {
  return shift_backward<Layout>(args, pattern, identity{}, stream);
}

NORMSHIFT_END_LAUNCHERS
NORMSHIFT_END_NAMESPACE
