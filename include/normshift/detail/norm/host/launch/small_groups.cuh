// Runs a call on the kernel for small groups, if it suits that.
#pragma once

#include "../../device/small_groups/kernel.cuh"
#include "small_group_parameters.hpp"
#include "tiles.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

template <class T, bool Backward, class Activation>
std::optional<small_group_plan> plan_small_groups_on_device(const norm_request& request, compiled_walkers compiled,
                                                            cudaStream_t stream, launch_limits& limits) {
  const std::optional<group_shape> group = find_small_group(request, compiled);
  if (!group) return {};
  const auto query = group->takes_packs ? query_limits<small_group_kernel<T, Backward, Activation, true>>
                                        : query_limits<small_group_kernel<T, Backward, Activation, false>>;
  if (query(stream, limits).error != nullptr) return {}; // The tiles' query meets the error again, and reports it.
  return plan_small_groups(request, *group, limits);
}

template <class T, bool Backward, class Activation>
runtime_result launch_small_groups(const norm_request& request, const small_group_plan& plan,
                                   const launch_limits& limits, const Activation& activation, const workspace& scratch,
                                   cudaStream_t stream) {
  small_group_arguments<Activation> arguments = {make_parameters(request, plan, scratch), activation};
  const runtime_result result =
      launch(plan.group.takes_packs ? small_group_kernel<T, Backward, Activation, true>
                                    : small_group_kernel<T, Backward, Activation, false>,
             {plan.blocks(), plan.threads, plan.shared_bytes, plan.group.blocks}, stream, arguments);
  if constexpr (Backward) {
    if (result.error == nullptr && plan.final_sums.workers > 0)
      return launch_final_sums<T>(request, plan.final_sums, arguments.parameters.pairs,
                                  limits.kernel.dependent_launch != 0, stream);
  }
  return result;
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
