// Generators that run a test once for each layout or norm. Catch2 knows a generator by its line, so a test may call
// each of them only once.
#pragma once

#include "norm_trial.hpp"

#include <catch2/generators/catch_generators.hpp>

namespace support {

inline placement either_layout(const shape& sizes) {
  return GENERATE(false, true) ? channels_last(sizes) : channels_first(sizes);
}

inline norm_case in_either_layout(norm_case test) { return test.place_all(either_layout(test.sizes)); }

inline norm_case either_norm(const shape& sizes, int64_t groups, dtype element = dtype::f32) {
  norm_case test = group_norm_case(sizes, groups, element);
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  return test;
}

} // namespace support
