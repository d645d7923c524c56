// y in another format than x. device/result_writer.cuh has the rounding.
#pragma once

#include "../../../norm_types.hpp"
#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <number_format Format>
struct conversion_stage : stage {
  static constexpr number_format format = Format;
};

constexpr int bytes_of_format(number_format format) {
  return format == number_format::f32 ? 4 : (format < number_format::f32 ? 2 : 1);
}

struct conversion_parameters {
  const float* device_scale = nullptr;
  float* amax = nullptr;
  struct {
    float value = 0;
    int unused = 0;
  } scale;
};

} // namespace detail

namespace stages {

struct to_f16 : detail::conversion_stage<number_format::f16> {
  static constexpr auto name = "to_f16";
};
struct to_bf16 : detail::conversion_stage<number_format::bf16> {
  static constexpr auto name = "to_bf16";
};
struct to_f32 : detail::conversion_stage<number_format::f32> {
  static constexpr auto name = "to_f32";
};
struct to_e4m3 : detail::conversion_stage<number_format::e4m3> {
  static constexpr auto name = "to_e4m3";
};
struct to_e5m2 : detail::conversion_stage<number_format::e5m2> {
  static constexpr auto name = "to_e5m2";
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
