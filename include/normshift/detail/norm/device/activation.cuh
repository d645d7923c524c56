// The activation and its gradient, for a pack at a time.
//
// Special functions have an eighth of the rate of other arithmetic, and the two in a sigmoid are what limits SiLU. A
// tanh is only one, and is exact enough for a 16-bit result down to z = -7.
#pragma once

#include "../../../activations.cuh"
#include "launch_features.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, class Activation>
inline constexpr bool takes_quick_silu = has_quick_tanh && sizeof(T) == 2 && std::is_same_v<Activation, silu>;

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

/// z = act(z)
template <class T, class Activation>
NORMSHIFT_DEVICE void activate(const Activation& activation, const launch_features& features, pack_values<T>& z) {
  if constexpr (takes_quick_silu<T, Activation>) {
    const auto value = [](float half_z, float t) { return half_z + half_z * t; };
    z = through_tanh(features, z, value, [&](float one) { return activation.value(one); });
  } else {
    unrolled<pack_elements<T>>([&](int i) { z[i] = static_cast<statistic_t<T>>(activation.value(z[i])); });
  }
}

/// dy *= act'(z)
template <class T, class Activation>
NORMSHIFT_DEVICE void pass_gradients(const Activation& activation, const launch_features& features,
                                     const pack_values<T>& z, pack_values<T>& dy) {
  if constexpr (takes_quick_silu<T, Activation>) {
    const auto slope = [](float half_z, float t) {
      const float sigmoid = 0.5F + 0.5F * t;
      return sigmoid + sigmoid * (half_z - half_z * t);
    };
    const pack_values<T> slopes =
        through_tanh(features, z, slope, [&](float one) { return activation.derivative(one); });
    unrolled<pack_elements<T>>([&](int i) { dy[i] *= slopes[i]; });
  } else {
    unrolled<pack_elements<T>>([&](int i) { dy[i] = gradient_through(activation, z[i], dy[i]); });
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
