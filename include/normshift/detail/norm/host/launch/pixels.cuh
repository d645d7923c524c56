// Runs a call on the kernel for statistics by pixel, if it suits that.
#pragma once

#include "../../device/pixels/kernel.cuh"
#include "final_sums.cuh"
#include "pixel_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

template <class Call, bool General, stage_set Present, stage_set Possible>
std::optional<status> run_on_pixel_build(const norm_request& request, const sample_layout& pixels,
                                         const typename Call::own& own, const workspace& scratch, cudaStream_t stream) {
  using policy = pixel_policy<typename Call::element, Call::backward, typename Call::own, General, Present, Possible>;
  if (!suits_pixel_kernel(request, General) || !policy::chosen.serves(needs_by_pixel(request))) return {};
  launch_limits limits;
  if (const runtime_result usable = query_limits<pixel_kernel<policy>>(stream, limits); usable.error != nullptr)
    return status_of(usable);
  std::optional<pixel_plan> plan = plan_pixels(request, pixels, General, limits);
  if (!plan) return {};
  describe_small_arrays(request, scratch, plan->parameters);
  typename policy::arguments arguments = {plan->parameters, {}, own};
  make_records(request, pixels, plan->parameters, Possible, arguments.records);
  if (request.options.report != nullptr) report_plan(*plan, arguments.records[x_operand], *request.options.report);
  return with_final_sums<Call>(launch(pixel_kernel<policy>, plan->shape, stream, arguments), request, plan->final_sums,
                               plan->parameters.pairs, limits, stream);
}

/// Empty, with nothing launched, unless the request suits the kernel for statistics by pixel.
template <class Call>
std::optional<status> run_on_pixels(const norm_request& request, const sample_layout& pixels,
                                    const typename Call::own& own, const workspace& scratch, cudaStream_t stream) {
  constexpr register_builds builds = Call::value.pixels();
  constexpr bool own_has_tensors = Call::value.own.tensors != 0;
  if constexpr (!own_has_tensors) {
    if (auto result = run_on_pixel_build<Call, false, builds.lean.present, builds.lean.possible>(request, pixels, own,
                                                                                                 scratch, stream))
      return result;
  }
  if constexpr (own_has_tensors || builds.general.possible != builds.lean.possible || builds.general.has(matrix_stages))
    return run_on_pixel_build<Call, true, builds.general.present, builds.general.possible>(request, pixels, own,
                                                                                           scratch, stream);
  else
    return {};
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
