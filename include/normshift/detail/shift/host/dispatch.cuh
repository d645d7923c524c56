// From a shift request to the GPU: validate, canonicalise, plan, launch.
#pragma once

#include "../../../shift_patterns.cuh"
#include "../../host/diagnostics.cuh"
#include "../device/box_kernel.cuh"
#include "../device/pixel_kernel.cuh"
#include "../device/plane_kernel.cuh"
#include "box_plan.hpp"
#include "pixel_plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Pattern, class = void>
inline constexpr bool is_pattern = false;
template <class Pattern>
inline constexpr bool
    is_pattern<Pattern, std::enable_if_t<std::is_convertible_v<
                            decltype(std::declval<const Pattern&>()(int64_t{}, shift_domain{})), shift_offset>>> =
        std::is_trivially_copyable_v<Pattern>;

template <class Pattern, class = void>
inline constexpr bool has_check = false;
template <class Pattern>
inline constexpr bool has_check<Pattern, std::void_t<decltype(std::declval<const Pattern&>().check(shift_domain{}))>> =
    true;

template <class Pattern, class = void>
inline constexpr bool has_hint = false;
template <class Pattern>
inline constexpr bool has_hint<Pattern, std::void_t<decltype(std::declval<const Pattern&>().hint(shift_domain{}))>> =
    true;

/// A pattern that does not say is taken to stay within two places in a plane.
template <class Pattern>
shift_hint hint_of([[maybe_unused]] const Pattern& pattern, shift_domain domain) {
  if constexpr (has_hint<Pattern>) {
    return pattern.hint(domain);
  } else {
    return {{{domain.spatial_axes == 3 ? 0 : 2, 2, 2}}};
  }
}

NORMSHIFT_BEGIN_LAUNCHERS

template <class Operation, class Plan, void (*Kernel)(shift_kernel_arguments<Operation, Plan>), class Planner>
status launch_shift(const Operation& operation, Planner make_plan, cudaStream_t stream) {
  using arguments_type = shift_kernel_arguments<Operation, Plan>;
  launch_limits limits;
  const runtime_result result = query_limits<Kernel>(stream, limits);
  if (result.error != nullptr) return status_of(result);

  arguments_type arguments{make_plan(limits.device), operation};
  launch_shape shape;
  shape.blocks = arguments.plan.blocks;
  shape.threads = arguments.plan.threads;
  shape.shared_bytes = arguments.plan.shared_bytes;
  return status_of(launch(Kernel, shape, stream, arguments));
}

template <class Layout, class Operation>
status run_valid_shift(const shift_request& request, const Operation& operation, cudaStream_t stream) {
  const shift_geometry& geometry = operation.geometry;
  const shift_hint hint = hint_of(operation.pattern, request.domain());
  if constexpr (!std::is_same_v<Layout, channels_first>) {
    if (suits_pixel_kernel(request, geometry)) {
      return launch_shift<Operation, shift_pixel_plan, shift_pixel_kernel<Operation>>(
          operation, [&](const device_limits& device) { return plan_pixel_shift(request, geometry, hint, device); },
          stream);
    }
  }
  if constexpr (!std::is_same_v<Layout, channels_last>) {
    if (suits_plane_kernel(request, geometry)) {
      return launch_shift<Operation, shift_plane_plan, shift_plane_kernel<Operation>>(
          operation, [&](const device_limits& device) { return plan_plane_shift(request, geometry, device); }, stream);
    }
  }
  return launch_shift<Operation, shift_box_plan, shift_box_kernel<Operation>>(
      operation, [&](const device_limits& device) { return plan_box_shift(request, geometry, hint, device); }, stream);
}

template <class Layout, class T, bool Differentiates, class Pattern, class Activation>
status run_shift(const shift_request& request, const Pattern& pattern, const Activation& activation,
                 cudaStream_t stream) {
  static_assert(is_pattern<Pattern>,
                "a pattern must be trivially copyable, with shift_offset operator()(channel, domain) const");
  if constexpr (check_template_arguments<Layout, T, Activation>() && is_pattern<Pattern>) {
    if (status verdict = validate(request); !verdict.ok()) return verdict;
    if constexpr (has_check<Pattern>) {
      if (status verdict = pattern.check(request.domain()); !verdict.ok()) return verdict;
    }
    if constexpr (std::is_same_v<Pattern, offset_table>) {
      if (status verdict = validate_table(request, pattern.offsets); !verdict.ok()) return verdict;
    }
    if (element_count(request.source.desc) == 0) return {};
    using operation = shift_operation<T, Pattern, Activation, Differentiates>;
    return run_valid_shift<Layout>(request, operation{canonicalise(request), pattern, activation}, stream);
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
