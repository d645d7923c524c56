// Element types as run-time values, and their conversion on the host.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace harness {

/// Only a converted y has the last two.
enum class dtype { f16, bf16, f32, f64, e4m3, e5m2 };

inline constexpr std::array<dtype, 4> all_dtypes = {dtype::f16, dtype::bf16, dtype::f32, dtype::f64};
inline constexpr std::array<std::string_view, 4> dtype_names = {"f16", "bf16", "f32", "f64"};

constexpr std::string_view name_of(dtype type) {
  if (type > dtype::f64) return type == dtype::e4m3 ? "e4m3" : "e5m2";
  return dtype_names.at(static_cast<std::size_t>(type));
}
constexpr std::size_t size_of(dtype type) {
  return type == dtype::f64 ? 8 : (type == dtype::f32 ? 4 : (type < dtype::f32 ? 2 : 1));
}
constexpr dtype statistic_of(dtype type) { return type == dtype::f64 ? dtype::f64 : dtype::f32; }

void encode(dtype type, double value, void* element);
double decode(dtype type, const void* element);
double round_to(dtype type, double value);

} // namespace harness
