// Conversions and special functions. The float versions are single instructions whatever the compiler's flags are.
#pragma once

#include "../compiler.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// CUDA 12.4 has no cuda::std::bit_cast.
template <class To, class From>
NORMSHIFT_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

// The 16-bit conversions are spelled out, so that compiling at run time needs no header of the toolkit's.

/// The 16-bit element in the low or the high half of a word.
template <class T>
NORMSHIFT_DEVICE float widen_half(uint32_t word, bool high) {
  if constexpr (std::is_same_v<T, __half>) {
    float value;
    if (high) asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(value) : "r"(word));
    if (!high) asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(value) : "r"(word));
    return value;
  } else {
    return __uint_as_float(high ? word & 0xffff0000U : word << 16);
  }
}

/// Two 16-bit elements in a word, each rounded to nearest.
template <class T>
NORMSHIFT_DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t word;
#if __CUDA_ARCH__ >= 800
  if (std::is_same_v<T, __half>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  if (!std::is_same_v<T, __half>) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
  const auto top_half = [](float value) {
    const uint32_t bits = __float_as_uint(value);
    return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  };
  word = top_half(low) | top_half(high) << 16;
  if (std::is_same_v<T, __half>)
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
  return word;
}

#if __CUDA_ARCH__ >= 890
inline constexpr bool has_fp8_conversion = true;
#else
inline constexpr bool has_fp8_conversion = false;
#endif
/// Two FP8 elements, each rounded to nearest and saturated.
template <bool E5M2>
NORMSHIFT_DEVICE std::uint16_t narrow_fp8_pair(float low, float high) {
  std::uint16_t pair;
  if (E5M2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  if (!E5M2) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

/// Within one unit in the last place. Not for a number that a shape fixes: ptxas works out that of a constant exactly,
/// so constant shapes would change a bit.
NORMSHIFT_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}
NORMSHIFT_DEVICE double reciprocal(double value) { return __drcp_rn(value); }

/// e to the power of `factor * value`. A constant factor costs nothing.
NORMSHIFT_DEVICE float exponential(float factor, float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(factor * 1.4426950408889634F * value));
  return result;
}
NORMSHIFT_DEVICE double exponential(double factor, double value) { return ::exp(__dmul_rn(factor, value)); }

/// PTX promises only 11 bits of this tanh. Hopper's has far more near -1, so no other architecture's code has it.
/// That code may still run on a newer GPU: see `kernel_limits::checked_tanh`.
#if __CUDA_ARCH__ == 900
inline constexpr bool has_quick_tanh = true;
#else
inline constexpr bool has_quick_tanh = false;
#endif
NORMSHIFT_DEVICE float quick_tanh(float value) {
  if constexpr (has_quick_tanh) asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// A compiler may round a * b + c once or twice, as it sees fit, and two compilations of a kernel would give different
// bits. So a product that may be added to something is written in one of these two ways. The test
// `jit.rounding` finds any that is not.

NORMSHIFT_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
NORMSHIFT_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }
NORMSHIFT_DEVICE float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
NORMSHIFT_DEVICE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }

NORMSHIFT_DEVICE float magnitude(float value) { return ::fabsf(value); }
NORMSHIFT_DEVICE double magnitude(double value) { return ::fabs(value); }
NORMSHIFT_DEVICE float inverse_root(float value) { return ::rsqrtf(value); }
NORMSHIFT_DEVICE double inverse_root(double value) { return ::rsqrt(value); }
NORMSHIFT_DEVICE float complementary_error(float value) { return ::erfcf(value); }
NORMSHIFT_DEVICE double complementary_error(double value) { return ::erfc(value); }

/// The high half of `a * b`, plus `a`. Written as two operations, the optimiser may give one product two different
/// addends, and ptxas 13.0 then takes the two sums to be equal. One instruction cannot be taken apart.
NORMSHIFT_DEVICE uint32_t multiply_high_add(uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  asm("mad.hi.u32 %0, %1, %2, %1;" : "=r"(sum) : "r"(a), "r"(b));
  return sum;
}

NORMSHIFT_DEVICE uint64_t multiply_high_add(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  asm("mad.hi.u64 %0, %1, %2, %1;" : "=l"(sum) : "l"(a), "l"(b));
  return sum;
}

NORMSHIFT_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }

/// The low word of `high:low` shifted right by `bits % 32`.
NORMSHIFT_DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits) {
  return __funnelshift_r(low, high, bits);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
