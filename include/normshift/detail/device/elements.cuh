// Elements in memory and the numbers that kernels compute with.
#pragma once

#include "../../norm_types.hpp"
#include "../core/input_head.hpp"
#include "../platform/platform.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
inline constexpr bool is_element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, __half> ||
                                   std::is_same_v<T, __nv_bfloat16>;

template <class T>
inline constexpr int pack_elements = pack_bytes / static_cast<int>(sizeof(T));

/// The integer that an element is moved as.
template <class T>
using element_bits =
    std::conditional_t<sizeof(T) == 2, std::uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <int Count, class Body>
NORMSHIFT_DEVICE void unrolled(Body body) {
  NORMSHIFT_UNROLL
  for (int index = 0; index < Count; ++index) body(index);
}

/// Values that stay in registers, provided that every loop over them is unrolled. Unlike cuda::std::array, it has
/// arithmetic, element by element.
template <class Value, std::size_t Size>
struct registers {
  static constexpr int size = Size;
  Value values[Size];

  NORMSHIFT_DEVICE Value& operator[](int index) { return values[index]; }
  NORMSHIFT_DEVICE const Value& operator[](int index) const { return values[index]; }

  /// Of `value(index)` for each.
  template <class Function>
  NORMSHIFT_DEVICE static registers made_by(Function value) {
    registers all;
    unrolled<Size>([&](int i) { all[i] = value(i); });
    return all;
  }
  template <class Function>
  NORMSHIFT_DEVICE registers map(Function function) const {
    return made_by([&](int i) { return function(values[i]); });
  }

  /// A bit for each that is above 0.
  NORMSHIFT_DEVICE uint32_t positive() const {
    static_assert(Size <= 32);
    uint32_t bits = 0;
    unrolled<Size>([&](int i) { bits |= values[i] > 0 ? 1U << i : 0U; });
    return bits;
  }
  /// With 0 in place of those that have no bit.
  NORMSHIFT_DEVICE registers only(uint32_t bits) const {
    return made_by([&](int i) { return (bits >> i & 1U) != 0 ? values[i] : 0; });
  }

#define NORMSHIFT_OPERATOR(sign)                                                                                       \
  NORMSHIFT_DEVICE registers operator sign(const registers& other) const {                                             \
    return made_by([&](int i) { return values[i] sign other[i]; });                                                    \
  }                                                                                                                    \
  NORMSHIFT_DEVICE registers operator sign(const Value& other) const {                                                 \
    return made_by([&](int i) { return values[i] sign other; });                                                       \
  }
  NORMSHIFT_OPERATOR(+)
  NORMSHIFT_OPERATOR(-)
#undef NORMSHIFT_OPERATOR

  NORMSHIFT_DEVICE registers operator*(const registers& other) const {
    return made_by([&](int i) { return multiply(values[i], other[i]); });
  }
  NORMSHIFT_DEVICE registers operator*(const Value& other) const {
    return made_by([&](int i) { return multiply(values[i], other); });
  }
  /// `*this * factor + addend`, rounded once.
  NORMSHIFT_DEVICE registers times_plus(const registers& factor, const registers& addend) const {
    return made_by([&](int i) { return multiply_add(values[i], factor[i], addend[i]); });
  }
};

/// `all[index]` of a kernel's arguments. Constant ones are nowhere in memory, so there it chooses among them.
template <class Item, std::size_t Size>
NORMSHIFT_DEVICE Item element_of(const Item (&all)[Size], int index) {
  if (!NORMSHIFT_CONSTANT_SHAPES) return all[index];
  using words = registers<uint64_t, sizeof(Item) / 8>;
  auto found = bit_cast<words>(all[0]);
  unrolled<Size - 1>([&](int i) {
    const auto next = bit_cast<words>(all[i + 1]);
    unrolled<words::size>([&](int word) { found[word] += index == i + 1 ? next[word] - found[word] : 0; });
  });
  return bit_cast<Item>(found);
}

/// Calls `body(index)` for each index below `count`, spread over all threads of the launch.
template <class Body>
NORMSHIFT_DEVICE void for_each_in_grid(int64_t count, Body body) {
  const int64_t stride = int64_t{grid_blocks()} * block_threads();
  NORMSHIFT_NO_UNROLL
  for (int64_t index = int64_t{block_index()} * block_threads() + thread_index(); index < count; index += stride)
    body(index);
}

/// In a vast grid the sector's number wraps around, which only asks for it again. 64 bits would cost a register.
NORMSHIFT_DEVICE void prefetch_head(const input_head& head) {
  const auto sector = static_cast<uint32_t>(block_index()) * static_cast<uint32_t>(block_threads()) + thread_index();
  if (sector < head.sectors) prefetch(head.base + sector * sector_bytes);
}

/// By value: through a reference, the cast would load a byte at a time.
template <class T>
NORMSHIFT_DEVICE statistic_t<T> widen(T element) {
  if constexpr (sizeof(T) == 2) {
    return widen_half<T>(bit_cast<std::uint16_t>(element), false);
  } else {
    return element;
  }
}

template <class T>
NORMSHIFT_DEVICE T narrow(statistic_t<T> value) {
  if constexpr (sizeof(T) == 2) {
    return bit_cast<T>(static_cast<std::uint16_t>(narrow_pair<T>(value, 0)));
  } else {
    return value;
  }
}

template <class T>
using pack_values = registers<statistic_t<T>, pack_elements<T>>;

template <class T>
NORMSHIFT_DEVICE pack_values<T> widen_pack(pack_bits bits) {
  if constexpr (sizeof(T) == 2) {
    pack_values<T> values;
    unrolled<pack_elements<T>>([&](int i) { values[i] = widen_half<T>(bits.words[i / 2], i % 2 == 1); });
    return values;
  } else {
    return bit_cast<pack_values<T>>(bits);
  }
}

template <class T>
NORMSHIFT_DEVICE pack_bits narrow_pack(const pack_values<T>& values) {
  if constexpr (sizeof(T) == 2) {
    pack_bits bits;
    unrolled<4>([&](int i) { bits.words[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]); });
    return bits;
  } else {
    return bit_cast<pack_bits>(values);
  }
}

/// The pack that starts `lead_bytes` into `low`, and runs on into `high`.
template <class T>
NORMSHIFT_DEVICE pack_bits cut_pack(const pack_bits& low, const pack_bits& high, uint32_t lead_bytes) {
  registers<uint32_t, 8> words;
  unrolled<4>([&](int i) { words[i] = low.words[i], words[i + 4] = high.words[i]; });
  unrolled<6>([&](int i) { words[i] = (lead_bytes & 8U) != 0 ? words[i + 2] : words[i]; });
  unrolled<5>([&](int i) { words[i] = sizeof(T) <= 4 && (lead_bytes & 4U) != 0 ? words[i + 1] : words[i]; });
  pack_bits pack;
  unrolled<4>(
      [&](int i) { pack.words[i] = sizeof(T) == 2 ? funnel_right(words[i], words[i + 1], lead_bytes * 8) : words[i]; });
  return pack;
}

template <class Unsigned, class Integer>
NORMSHIFT_DEVICE Integer quotient(Integer dividend, const divisor<Unsigned>& by) {
  const auto value = static_cast<Unsigned>(dividend);
  const bool is_power_of_two =
      NORMSHIFT_CONSTANT_SHAPES && by.multiplier == 1; // The optimiser cannot see into the product.
  const Unsigned scaled = is_power_of_two ? value : multiply_high_add(value, by.multiplier);
  return static_cast<Integer>(scaled >> static_cast<uint32_t>(by.shift));
}

template <class Integer>
struct division {
  Integer quotient;
  Integer remainder;
};

template <class Unsigned, class Integer>
NORMSHIFT_DEVICE division<Integer> divide(Integer dividend, const divisor<Unsigned>& by) {
  const Integer whole = quotient(dividend, by);
  return {whole, dividend - whole * static_cast<Integer>(by.value)};
}

// Variables, because device code cannot call the standard library, even where that is constexpr.
template <class Real>
inline constexpr Real largest_finite = (std::numeric_limits<Real>::max)();
template <class Real>
inline constexpr Real smallest_normal = (std::numeric_limits<Real>::min)();

template <class Real>
NORMSHIFT_DEVICE Real not_a_number() {
  return bit_cast<float>(0x7fc00000U);
}

template <class Real>
NORMSHIFT_DEVICE bool is_finite(Real value) {
  return magnitude(value) <= largest_finite<Real>;
}

template <class Real>
NORMSHIFT_DEVICE void add_product(Real& sum, Real a, Real b) {
  sum = multiply_add(a, b, sum);
}

// CUDA 12.4 has no public cuda::std::min, max or clamp.
template <class Number>
NORMSHIFT_DEVICE Number smaller(Number a, Number b) {
  return b < a ? b : a;
}

template <class Number>
NORMSHIFT_DEVICE Number larger(Number a, Number b) {
  return a < b ? b : a;
}

template <class Number>
NORMSHIFT_DEVICE Number clamped(Number value, Number low, Number high) {
  return smaller(larger(value, low), high);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
