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

/// The 16-bit element in the low or the high half of a word.
template <class T>
NORMSHIFT_DEVICE float widen_half(uint32_t word, bool high) {
  if constexpr (std::is_same_v<T, __half>) {
    return high ? __high2float(bit_cast<__half2>(word)) : __low2float(bit_cast<__half2>(word));
  } else {
    return __uint_as_float(high ? word & 0xffff0000U : word << 16);
  }
}

/// Two 16-bit elements in a word, each rounded to nearest.
template <class T>
NORMSHIFT_DEVICE uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

/// Within one unit in the last place.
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
NORMSHIFT_DEVICE double exponential(double factor, double value) { return ::exp(factor * value); }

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

/// a * b + c, for where the compiler would rather keep a product that is used twice.
NORMSHIFT_DEVICE float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
NORMSHIFT_DEVICE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }

NORMSHIFT_DEVICE float magnitude(float value) { return ::fabsf(value); }
NORMSHIFT_DEVICE double magnitude(double value) { return ::fabs(value); }
NORMSHIFT_DEVICE float inverse_root(float value) { return ::rsqrtf(value); }
NORMSHIFT_DEVICE double inverse_root(double value) { return ::rsqrt(value); }
NORMSHIFT_DEVICE float complementary_error(float value) { return ::erfcf(value); }
NORMSHIFT_DEVICE double complementary_error(double value) { return ::erfc(value); }

NORMSHIFT_DEVICE uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }
NORMSHIFT_DEVICE uint64_t multiply_high(uint64_t a, uint64_t b) { return __umul64hi(a, b); }
NORMSHIFT_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }

/// The low word of `high:low` shifted right by `bits % 32`.
NORMSHIFT_DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits) {
  return __funnelshift_r(low, high, bits);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
