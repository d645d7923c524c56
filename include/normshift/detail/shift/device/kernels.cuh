// The kernel for each kind of plan.
#pragma once

#include "box_kernel.cuh"
#include "pixel_kernel.cuh"
#include "plane_kernel.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Operation, class Plan>
struct shift_kernel {
  using arguments = shift_kernel_arguments<Operation, Plan>;
  static constexpr int threads = Operation::normalises && std::is_same_v<Plan, shift_pixel_plan> ? 768 : 1024;

  NORMSHIFT_DEVICE static void run(const arguments& given) {
    if constexpr (std::is_same_v<Plan, shift_pixel_plan>) {
      shift_pixels(given);
    } else if constexpr (std::is_same_v<Plan, shift_plane_plan>) {
      shift_planes(given);
    } else {
      shift_boxes(given.operation, given.plan);
    }
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
