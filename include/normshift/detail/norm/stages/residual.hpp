// z + residual. Its gradient passes on unchanged, and is the residual's too.
#pragma once

#include "stage.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `Named` derives from this, and has the names of the tensor and of its gradient.
template <class Named>
struct adding_stage : linear_stage { // NOLINT(bugprone-crtp-constructor-accessibility): a stage is an aggregate.
  struct tensor : input {
    static constexpr auto name = Named::name;
  };
  struct dtensor : gradient {
    static constexpr auto name = Named::gradient_name;
  };
  using operands = list<tensor, dtensor>;

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values forward(const At& at, const Values& z) {
    return z + at.load(tensor{});
  }

  template <class At, class Values>
  NORMSHIFT_DEVICE static Values backward(const At& at, const Values& dz) {
    at.store(dtensor{}, dz);
    return dz;
  }
};

} // namespace detail

namespace stages {

struct residual : detail::adding_stage<residual> {
  static constexpr auto name = "residual";
  static constexpr auto gradient_name = "dresidual";
  static constexpr bool is_repeatable = true;
};

struct residual_after_activation : residual {
  static constexpr auto name = "residual_after_activation";
  static constexpr bool is_repeatable = false; // It would store a gradient that has been through the activation.
};

} // namespace stages
NORMSHIFT_END_NAMESPACE
