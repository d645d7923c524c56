// Rounds floats to the formats that y may have, and stores them.
#pragma once

#include "elements.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// To nearest, with ties to even. What is too large becomes the largest finite value.
template <bool E5M2>
NORMSHIFT_DEVICE uint32_t narrow_fp8_by_steps(float value) {
  constexpr uint32_t dropped = E5M2 ? 21 : 20; // Bits of a float's mantissa.
  constexpr uint32_t least_exponent = E5M2 ? 127 - 14 : 127 - 6;
  const uint32_t sign = bit_cast<uint32_t>(value) >> 31 << 7;
  if (bit_cast<uint32_t>(magnitude(value)) > 0x7f800000U) return 0x7f;
  const float size = smaller(magnitude(value), E5M2 ? 57344.0F : 448.0F);
  const auto bits = bit_cast<uint32_t>(size);
  // The last place of this float is that of the subnormals, so adding it does the rounding.
  constexpr uint32_t pivot = (least_exponent + dropped) << 23;
  if (bits < least_exponent << 23) return sign | (bit_cast<uint32_t>(size + bit_cast<float>(pivot)) - pivot);
  const uint32_t rounded = bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U);
  return sign | (rounded - ((least_exponent - 1) << 23)) >> dropped;
}

template <int Bytes>
using unsigned_bytes = std::conditional_t<(Bytes > 2), std::conditional_t<Bytes == 4, uint32_t, uint64_t>,
                                          std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>;

/// How an element of the format is moved.
template <number_format Format>
using format_bits = unsigned_bytes<bytes_of_format(Format)>;

template <number_format Format>
NORMSHIFT_DEVICE registers<format_bits<Format>, 2> narrow_two(float first, float second) {
  using pair = registers<format_bits<Format>, 2>;
  constexpr bool is_e5m2 = Format == number_format::e5m2;
  if constexpr (Format == number_format::f32) {
    return {{bit_cast<uint32_t>(first), bit_cast<uint32_t>(second)}};
  } else if constexpr (Format < number_format::f32) {
    using half = std::conditional_t<Format == number_format::f16, __half, __nv_bfloat16>;
    return bit_cast<pair>(narrow_pair<half>(first, second));
  } else if constexpr (has_fp8_conversion) {
    return bit_cast<pair>(narrow_fp8_pair<is_e5m2>(first, second));
  } else {
    return bit_cast<pair>(
        static_cast<std::uint16_t>(narrow_fp8_by_steps<is_e5m2>(first) | narrow_fp8_by_steps<is_e5m2>(second) << 8));
  }
}

/// Stores those values that have a bit in `valid`, `spacing` bytes apart. A line that `is_vector` is whole, dense, and
/// aligned to its size or to a pack.
template <number_format Format, std::size_t Size>
NORMSHIFT_DEVICE void store_as(char* target, int64_t spacing, bool is_vector, uint32_t valid,
                               const registers<float, Size>& values) {
  using bits = format_bits<Format>;
  const auto pairs = registers<registers<bits, 2>, Size / 2>::made_by(
      [&](int i) { return narrow_two<Format>(values[2 * i], values[2 * i + 1]); });
  if (is_vector) {
    constexpr int bytes = sizeof pairs;
    using vector = std::conditional_t<(bytes < pack_bytes), unsigned_bytes<bytes>, pack_bits>;
    constexpr int count = bytes / static_cast<int>(sizeof(vector));
    const auto vectors = bit_cast<registers<vector, count>>(pairs);
    unrolled<count>([&](int i) { reinterpret_cast<vector*>(target)[i] = vectors[i]; });
    return;
  }
  unrolled<Size>([&](int i) {
    if ((valid >> i & 1U) != 0) *reinterpret_cast<bits*>(target + i * spacing) = pairs[i / 2][i % 2];
  });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
