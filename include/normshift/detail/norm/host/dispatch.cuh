// From a request to the GPU: validate, plan, launch.
#pragma once

#include "launch/small_groups.cuh"
#include "launch/tiles.cuh"
#include "plan/batch_parts.hpp"
#include "validate/lower.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Layout>
inline constexpr bool is_layout<group_norm_builds<Layout>> = is_layout<Layout>;

template <class Layout>
struct for_group_norm {
  using type = group_norm_builds<Layout>;
};

template <class Layout>
using group_norm_layout = typename for_group_norm<Layout>::type;

template <class Activation>
void note_activation(norm_request& request) {
  request.relu = std::is_same_v<Activation, relu>;
  request.identity = std::is_same_v<Activation, identity>;
}

NORMSHIFT_BEGIN_LAUNCHERS

inline plan_cache& thread_plan_cache() {
  thread_local plan_cache cache;
  return cache;
}

/// What the stream's device offers a walker's kernels. It is no template, so that `plan_call` is compiled only once.
struct device_query {
  runtime_result (*of_kernels)(walker_kind, cudaStream_t, launch_limits&);
  cudaStream_t stream;
  bool clusters;

  status operator()(walker_kind walker, launch_limits& limits) const {
    const runtime_result result = of_kernels(walker, stream, limits);
    if (!clusters) limits.kernel.max_cluster_blocks = 1;
    return status_of(result);
  }
};

template <class Layout, class T, bool Backward, class Activation>
status plan_on_device(const norm_request& request, cudaStream_t stream, bool clusters, planned_call& call) {
  const auto of_kernels = [](walker_kind walker, cudaStream_t on, launch_limits& limits) {
    return kernels_for<Layout, T, Backward, Activation>(walker).query(on, limits);
  };
  return plan_call(request, walkers_of<Layout>, builds_of<Layout>, device_query{of_kernels, stream, clusters},
                   thread_plan_cache(), call);
}

template <class Layout, class T, bool Backward, class Activation>
status run_valid(const norm_request& request, const Activation& activation, const workspace& scratch,
                 cudaStream_t stream) {
  if (statistic_count(request) == 0) return {};
  planned_call call;
  for (bool clusters = true;; clusters = false) {
    if (status planned = plan_on_device<Layout, T, Backward, Activation>(request, stream, clusters, call);
        !planned.ok())
      return planned;
    if (request.options.report != nullptr) report_plan(call, thread_plan_cache(), *request.options.report);
    const auto kernels = kernels_for<Layout, T, Backward, Activation>(call.input.problem.walker);
    const runtime_result result = launch_all<T, Backward>(kernels, call, activation, scratch, stream);
    // A device can have less room than it says, as under MPS. Another plan would give other bits, though, and only to
    // the batches that are large enough to be refused.
    if (!result.too_large || !clusters || is_batch_invariant(request)) return status_of(result);
  }
}

/// On the kernel for small groups if that is compiled and suits, and otherwise on tiles.
template <class Layout, class T, bool Backward, bool SmallGroups, class Activation>
status run_on_best_kernel(const norm_request& request, const Activation& activation, const workspace& scratch,
                          cudaStream_t stream) {
  const auto plan_tiles = [&](const norm_request& part, planned_call& call) {
    return plan_on_device<Layout, T, Backward, Activation>(part, stream, true, call);
  };
  const int64_t samples = request.x().sizes[0];
  const int64_t at_once = samples_at_once(request);
  if constexpr (SmallGroups) {
    launch_limits limits;
    if (const auto plan =
            plan_small_groups_on_device<T, Backward, Activation>(request, walkers_of<Layout>, stream, limits)) {
      if (plan_report* report = request.options.report) {
        report_plan(*plan, *report);
        // The variants are the plans of tiles.
        const norm_request part = part_of_batch(request, 0, at_once);
        if (planned_call call; plan_tiles(part, call).ok())
          report->variants = thread_plan_cache().count_for(question_for(call));
      }
      const runtime_result result =
          launch_small_groups<T, Backward>(request, *plan, limits, activation, scratch, stream);
      if (!result.too_large || plan->group.blocks == 1) return status_of(result);
    }
  }
  if (at_once == samples) return run_valid<Layout, T, Backward>(request, activation, scratch, stream);

  // A last part that had no plan would be found out only after the others were written.
  const int64_t last = (samples - 1) / at_once * at_once;
  planned_call call;
  if (status planned = plan_tiles(part_of_batch(request, last, samples - last), call); !planned.ok()) return planned;
  return for_each_batch_part(request, scratch, [&](const norm_request& part, const workspace& room) {
    return run_valid<Layout, T, Backward>(part, activation, room, stream);
  });
}

/// The gradients of an empty tensor are 0, whatever its statistics are. Group norm's have no columns to come from.
template <class Layout, class T, class Activation>
NORMSHIFT_COLD status run_empty_backward(norm_request request, const Activation& activation, const workspace& scratch,
                                         cudaStream_t stream) {
  request.statistics.given_mean = request.statistics.given_rstd = nullptr;
  norm_request without_sums = request;
  if (!request.batch_norm) without_sums.gradients = {};
  const status result = run_valid<Layout, T, true>(without_sums, activation, scratch, stream);
  if (!result.ok() || request.batch_norm || request.x().sizes[1] == 0) return result;
  return status_of(launch_empty_sums<T>(request, stream));
}

/// A valid request, whose samples lie along one axis and which has no padding.
template <class Layout, class T, bool Backward, bool SmallGroups, class Activation>
status run_plain(const norm_request& request, const Activation& activation, const workspace& scratch,
                 cudaStream_t stream) {
  if constexpr (Backward) {
    if (element_count(request.x()) == 0) return run_empty_backward<Layout, T>(request, activation, scratch, stream);
  }
  if (!request.moving || request.frozen)
    return run_on_best_kernel<Layout, T, Backward, SmallGroups>(request, activation, scratch, stream);
  // Moving statistics take in the batch, and then normalise it as frozen ones would.
  status updated = run_valid<Layout, T, Backward>(reduction_of(request), activation, scratch, stream);
  if (!updated.ok()) return updated;
  norm_request frozen = request;
  freeze(frozen, request.statistics.running_mean, request.statistics.running_var);
  return run_valid<Layout, T, Backward>(frozen, activation, scratch, stream);
}

/// What a tag does with a valid request. dispatch_fusions.cuh has that of `with_fusions`.
template <class Layout>
struct norm_dispatch {
  template <class T, bool Backward, bool SmallGroups, class Activation>
  static status run(const norm_request& request, const Activation& activation, const workspace& scratch,
                    cudaStream_t stream) {
    if (request.uses_fusions()) {
      return {status_code::unsupported, "skip, sum, dy2, dsum, padding, sample_axes, subtract_mean and epsilon_mode "
                                        "need the tag with_fusions<Layout>, from <normshift/fusions.cuh>"};
    }
    return run_plain<Layout, T, Backward, SmallGroups>(request, activation, scratch, stream);
  }
};

/// `SmallGroups` compiles the kernel for those too, which only group norm in one phase has a use for.
template <class Layout, class T, bool Backward, bool SmallGroups = false, class Activation>
status run_norm(norm_request request, const Activation& activation, const workspace& scratch, cudaStream_t stream) {
  if constexpr (check_template_arguments<Layout, T, Activation>()) {
    note_activation<Activation>(request);
    if (request.options.report != nullptr) *request.options.report = {};
    if (status verdict = validate(request, scratch); !verdict.ok()) return verdict;
    return norm_dispatch<Layout>::template run<T, Backward, SmallGroups>(request, activation, scratch, stream);
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
