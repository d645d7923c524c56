// Runs a call on the kernel for small groups, if it suits that.
#pragma once

#include "../../device/small_groups/kernel.cuh"
#include "final_sums.cuh"
#include "small_group_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// One build. As a value, so that the host code around it is compiled once.
template <class Own>
struct small_group_launcher {
  runtime_result (*query)(cudaStream_t, launch_limits&);
  runtime_result (*launch)(const norm_request&, const small_group_plan&, const small_group_parameters&, const Own&,
                           cudaStream_t);
};

template <class Call, bool General, bool Packs>
small_group_launcher<typename Call::own> make_small_group_launcher() {
  using own = typename Call::own;
  static constexpr stage_choice stages = General ? Call::value.small_groups().general : Call::value.small_groups().lean;
  using policy =
      small_group_policy<typename Call::element, Call::backward, own, Packs, stages.present, stages.possible>;
  return {query_limits<small_group_kernel<policy>>,
          [](const norm_request& request, const small_group_plan& plan, const small_group_parameters& parameters,
             const own& stage, cudaStream_t stream) {
            typename policy::arguments arguments = {parameters, {}, stage};
            make_records(request, plan, policy::possible, arguments.records);
            return launch(small_group_kernel<policy>,
                          {plan.blocks(), plan.threads, plan.shared_bytes, plan.group.blocks}, stream, arguments);
          }};
}

/// Empty, with nothing launched, unless the request suits the kernel for small groups.
template <class Call>
std::optional<status> run_on_small_groups(const norm_request& request, const typename Call::own& own,
                                          const workspace& scratch, cudaStream_t stream) {
  constexpr register_builds builds = Call::value.small_groups();
  const bool is_general = (request.stages() & ~builds.lean.possible) != 0;
  const std::optional<group_shape> group =
      find_small_group(request, is_general ? builds.general : builds.lean, Call::walkers);
  if (!group) return {};
  const auto launcher = group->takes_packs ? (is_general ? make_small_group_launcher<Call, true, true>()
                                                         : make_small_group_launcher<Call, false, true>())
                                           : (is_general ? make_small_group_launcher<Call, true, false>()
                                                         : make_small_group_launcher<Call, false, false>());
  launch_limits limits; // NOLINT(misc-const-correctness): the query sets it.
  if (launcher.query(stream, limits).error != nullptr)
    return {}; // The tiles' query meets the error again, and reports it.
  const std::optional<small_group_plan> plan = plan_small_groups(request, *group, limits);
  if (!plan) return {};

  const small_group_parameters parameters = make_parameters(request, *plan, scratch);
  const runtime_result result = launcher.launch(request, *plan, parameters, own, stream);
  if (result.too_large && group->blocks > 1) return {};
  if (request.options.report != nullptr) report_plan(*plan, *request.options.report);
  return with_final_sums<Call>(result, request, plan->final_sums, parameters.pairs, limits, stream);
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
