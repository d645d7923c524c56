// Runs a call on the kernel for statistics by pixel, if it suits that.
#pragma once

#include "final_sums.hpp"
#include "pixel_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Empty, with nothing launched, unless the request suits one of the two builds.
inline std::optional<status> run_on_pixels(const norm_request& request, const sample_layout& pixels,
                                           const workspace& scratch, const norm_kernels& kernels) {
  if (!can_join_patches(request, pixels)) return {};
  for (const bool is_general : {false, true}) {
    if (!kernels.menu.has_pixels(is_general) || !suits_pixel_kernel(request, is_general)) continue;
    const build chosen = pixel_build(request.backward, is_general, kernels.menu.pixels.get(is_general));
    if (!chosen.serves(needs_by_pixel(request))) continue;

    const kernel_choice which = {kernel_kind::pixels, is_general};
    launch_limits limits;
    const runtime_result usable =
        query_limits(kernels, which, most_pixel_threads(request.backward, is_general), limits);
    if (usable.error != nullptr) return status_of(usable);
    std::optional<pixel_plan> plan = plan_pixels(request, pixels, is_general, limits);
    if (!plan) continue;

    describe_small_arrays(request, scratch, plan->parameters);
    common_arguments<pixel_parameters, patch_operand> arguments = {plan->parameters, {}};
    make_records(request, pixels, plan->parameters, chosen.stages.possible, arguments.records);
    if (request.options.report != nullptr) report_plan(*plan, arguments.records[x_operand], *request.options.report);
    return with_final_sums(kernels.launch(which, plan->shape, arguments, pixel_record_count(chosen)), request,
                           plan->final_sums, plan->parameters.pairs, limits, kernels);
  }
  return {};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
