// The one kernel behind both norms, in both directions, on every schedule: prepare, reduce, exchange, settle, apply.
#pragma once

#include "any_plan.cuh"
#include "one_domain.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Activation>
struct norm_kernel_arguments {
  norm_parameters parameters;
  Activation activation;
};

/// The threads that should fit an SM, which sets the registers of each: 64, 80 or 128, the fewest without spills.
/// Backward keeps six values for each of a thread's columns.
template <class Walker, bool Backward>
inline constexpr int resident_threads = [] {
  if (sizeof(typename Walker::element) == 8) return 512;
  if (!Backward) return 1024;
  return Walker::kind == walker_kind::strided || Walker::columns == 8 ? 512 : 768;
}();

NORMSHIFT_BEGIN_LAUNCHERS

template <class Walker, bool Backward, class Activation, bool OneDomain>
NORMSHIFT_KERNEL((resident_threads<Walker, Backward>))
void norm_kernel(const NORMSHIFT_GRID_CONSTANT norm_kernel_arguments<Activation> arguments) {
  if constexpr (OneDomain) {
    run_one_domain<Walker, Backward>(arguments.parameters, arguments.activation);
  } else {
    run_any_plan<Walker, Backward>(arguments.parameters, arguments.activation);
  }
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
