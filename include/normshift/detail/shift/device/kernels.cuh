// The kernel for each kind of plan.
#pragma once

#include "box_kernel.cuh"
#include "pixel_kernel.cuh"
#include "plane_kernel.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Operation, class Plan>
struct shift_kernel {
  struct arguments {
    Plan plan;
    shift_geometry geometry;
    typename Operation::functions own;
  };
  static constexpr int threads = Operation::normalises && std::is_same_v<Plan, shift_pixel_plan> ? 768 : 1024;

  NORMSHIFT_DEVICE static void run(const arguments& given) {
    const Operation operation = {given.geometry, given.own.pattern, given.own.activation};
    if constexpr (std::is_same_v<Plan, shift_pixel_plan>) {
      shift_pixels(operation, given.plan);
    } else if constexpr (std::is_same_v<Plan, shift_plane_plan>) {
      shift_planes(operation, given.plan);
    } else {
      shift_boxes(operation, given.plan);
    }
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
