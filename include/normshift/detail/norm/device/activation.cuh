// An activation as a stage.
//
// Special functions have an eighth of the rate of other arithmetic, and the two in a sigmoid are what limits SiLU. A
// tanh is only one, and is exact enough for a 16-bit result down to z = -7.
#pragma once

#include "../../../activations.cuh"
#include "launch_features.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `quick(z / 2, tanh(z / 2))` for each, which is within 1.3e-4. Further down 1 + tanh cancels, so there it is
/// `exact(z)`. Hopper's PTX also runs on newer GPUs, where that goes for every z but +0, whose tanh is exact.
template <std::size_t Size, class Quick, class Exact>
NORMSHIFT_DEVICE registers<float, Size> through_tanh(const launch_features& features, const registers<float, Size>& z,
                                                     Quick quick, Exact exact) {
  // As integers, negative floats come last, and in falling order. Three compare at once.
  const uint32_t tail = features.has(feature::checked_tanh) ? bit_cast<uint32_t>(-7.0F) : 0;
  registers<float, Size> results;
  uint32_t lowest = 0;
  unrolled<Size>([&](int i) {
    results[i] = quick(z[i] / 2, quick_tanh(z[i] / 2));
    lowest = larger(lowest, bit_cast<uint32_t>(z[i]));
  });
  if (lowest > tail)
    unrolled<Size>([&](int i) { results[i] = bit_cast<uint32_t>(z[i]) > tail ? exact(z[i]) : results[i]; });
  return results;
}

} // namespace detail

namespace stages {

template <class Activation>
struct activation : stage {
  static constexpr bool is_linear = std::is_same_v<Activation, identity>;
  static constexpr bool is_repeatable = std::is_same_v<Activation, relu>;

  template <class At, class Values>
  NORMSHIFT_DEVICE Values forward([[maybe_unused]] const At& at, const Values& z) const {
    const auto exact = [&](auto one) { return static_cast<decltype(one)>(function.value(one)); };
    if constexpr (is_quick<typename At::source>) {
      return detail::through_tanh(
          at.features(), z, [](float half_z, float t) { return detail::multiply_add(half_z, t, half_z); }, exact);
    } else {
      return z.map(exact);
    }
  }

  template <class At, class Values>
  NORMSHIFT_DEVICE Values backward([[maybe_unused]] const At& at, const Values& z, Values dy) const {
    if constexpr (is_quick<typename At::source>) {
      const auto slope = [](float half_z, float t) {
        const float sigmoid = detail::multiply_add(0.5F, t, 0.5F);
        return detail::multiply_add(sigmoid, detail::multiply_add(-half_z, t, half_z), sigmoid);
      };
      return dy * detail::through_tanh(at.features(), z, slope, [&](float one) { return function.derivative(one); });
    } else {
      detail::unrolled<Values::size>([&](int i) { dy[i] = detail::gradient_through(function, z[i], dy[i]); });
      return dy;
    }
  }

  /// The identity's.
  template <class At, class Values>
  NORMSHIFT_DEVICE Values backward(const At& /*at*/, const Values& dy) const {
    return dy;
  }

  Activation function = {};

private:
  template <class Source>
  static constexpr bool is_quick =
      detail::has_quick_tanh && Source::takes_quick_silu && sizeof(typename Source::element) == 2 &&
      (Source::possible & detail::set_of<to_f32>) == 0 && std::is_same_v<Activation, silu>;
};

} // namespace stages

namespace detail {

/// The stage that an activation or a stage is.
template <class Given>
using as_stage = std::conditional_t<std::is_base_of_v<stage, Given>, Given, stages::activation<Given>>;

} // namespace detail
NORMSHIFT_END_NAMESPACE
