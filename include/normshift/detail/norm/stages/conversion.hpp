// y in another format than x, and in backward dy. device/result_writer.cuh and device/line_reader.cuh do the work.
#pragma once

#include "../../../norm_types.hpp"
#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <number_format Format>
struct conversion_stage : stage {
  static constexpr number_format format = Format;
};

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
