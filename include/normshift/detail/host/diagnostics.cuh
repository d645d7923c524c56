// How every operator reports wrong template arguments, and errors of the runtime.
#pragma once

#include "../device/elements.cuh"
#include "argument_checker.hpp"

#include <utility>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Layout>
inline constexpr bool is_layout = std::is_same_v<Layout, channels_first> || std::is_same_v<Layout, channels_last> ||
                                  std::is_same_v<Layout, any_layout>;

template <class Activation, class Real, class = void>
inline constexpr bool is_activation = false;

template <class Activation, class Real>
inline constexpr bool is_activation<Activation, Real,
                                    std::void_t<decltype(std::declval<const Activation&>().value(Real{})),
                                                decltype(std::declval<const Activation&>().derivative(Real{}))>> =
    std::is_trivially_copyable_v<Activation>;

/// Callers branch on the result, so that a failed assertion is the only error.
template <class Layout, class T, class Activation>
constexpr bool check_template_arguments() {
  static_assert(is_layout<Layout>, "the layout must be channels_first, channels_last or any_layout");
  static_assert(is_element<T>, "the element type must be float, double, __half or __nv_bfloat16");
  static_assert(is_activation<Activation, statistic_t<T>>,
                "an activation must be trivially copyable, with const members value(z) and derivative(z)");
  return is_layout<Layout> && is_element<T> && is_activation<Activation, statistic_t<T>>;
}

inline status status_of(const runtime_result& result) {
  if (result.error == nullptr) return {};
  if (result.code != status_code::cuda_error) return {result.code, result.error};
  const status described = failure(result.code, "the CUDA runtime reports: %s", result.error);
  return {result.code, described.message(), result.runtime_code};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
