// The kernels that a shift call's template arguments compile.
#pragma once

#include "../../../shift_patterns.cuh"
#include "../../host/typed_calls.cuh"
#include "../device/kernels.cuh"
#include "dispatch.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Pattern, class = void>
inline constexpr bool is_pattern = false;
template <class Pattern>
inline constexpr bool
    is_pattern<Pattern, std::enable_if_t<std::is_convertible_v<
                            decltype(std::declval<const Pattern&>()(int64_t{}, shift_domain{})), shift_offset>>> =
        std::is_trivially_copyable_v<Pattern>;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T, class Pattern, class Activation, shift_work Work>
struct compiled_shift {
  const Pattern& pattern;
  const Activation& activation;
  bool only_loads;
  cudaStream_t stream;

  template <class Planner>
  status run(const shift_geometry& geometry, Planner make_plan) const {
    using chosen = shift_kernel<shift_operation<T, Pattern, Activation, Work>, decltype(make_plan(device_limits{}))>;
    launch_limits limits;
    if (const runtime_result usable = query_limits<kernel<chosen>>(stream, limits); usable.error != nullptr)
      return status_of(usable);
    typename chosen::arguments arguments = {make_plan(limits.device), geometry, {pattern, activation}};
    return status_of(launch_or_load<chosen>(only_loads, shape_of(arguments.plan), stream, arguments));
  }
};

template <class Layout, class T, shift_work Work, class Pattern, class Activation>
status run_shift(const shift_request& request, const Pattern& pattern, const Activation& activation,
                 cudaStream_t stream) {
  static_assert(is_pattern<Pattern>,
                "a pattern must be trivially copyable, with shift_offset operator()(channel, domain) const");
  if constexpr (check_template_arguments<Layout, T, Activation>() && is_pattern<Pattern>) {
    return dispatch_shift<Layout>(
        request, pattern,
        compiled_shift<T, Pattern, Activation, Work>{pattern, activation, request.prepare_only, stream});
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
