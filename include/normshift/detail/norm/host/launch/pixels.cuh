// Runs a call on the kernel for statistics by pixel, if it suits that.
#pragma once

#include "../../device/pixels/kernel.cuh"
#include "pixel_parameters.hpp"
#include "tiles.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// Empty, with nothing launched, unless the request suits the kernel for statistics by pixel.
template <class T, bool Backward, class Activation>
std::optional<status> run_on_pixels(const norm_request& request, const sample_layout& pixels,
                                    const Activation& activation, const workspace& scratch, cudaStream_t stream) {
  if (!suits_pixel_kernel(request)) return {};
  launch_limits limits;
  runtime_result result = query_limits<pixel_kernel<T, Backward, Activation>>(stream, limits);
  if (result.error != nullptr) return status_of(result);
  std::optional<pixel_plan> plan = plan_pixels(request, pixels, limits);
  if (!plan) return {};
  describe_operands(request, pixels, scratch, plan->parameters);
  if (request.options.report != nullptr) report_plan(*plan, *request.options.report);
  pixel_arguments<Activation> arguments = {plan->parameters, activation};
  result = launch(pixel_kernel<T, Backward, Activation>, plan->shape, stream, arguments);
  if constexpr (Backward) {
    if (result.error == nullptr && plan->final_sums.workers > 0)
      result = launch_final_sums<T>(request, plan->final_sums, plan->parameters.pairs,
                                    limits.kernel.dependent_launch != 0, stream);
  }
  return status_of(result);
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
