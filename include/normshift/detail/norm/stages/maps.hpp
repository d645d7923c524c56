// z * scale_map + shift_map, with a value of each for every element.
#pragma once

#include "residual.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

struct scale_map : stage {
  static constexpr auto name = "scale_map";
  struct tensor : input {
    static constexpr auto name = "scale_map";
  };
  struct dscale : gradient {
    static constexpr auto name = "dscale_map";
  };
  using operands = list<tensor, dscale>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& z) {
    return z * at.load(tensor{});
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& z, const Values& dz) {
    at.store(dscale{}, dz * z);
    return dz * at.load(tensor{});
  }
};

/// z * (1 + scale_map)
struct scale_map_plus_one : scale_map {
  static constexpr auto name = "scale_map_plus_one";

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& z) {
    return z * (at.load(tensor{}) + 1);
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& z, const Values& dz) {
    at.store(dscale{}, dz * z);
    return dz * (at.load(tensor{}) + 1);
  }
};

struct shift_map : detail::adding_stage<shift_map> {
  static constexpr auto name = "shift_map";
  static constexpr auto gradient_name = "dshift_map";
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
