// Plans a call's tiles on the device, and launches them.
#pragma once

#include "launch/tiles.cuh"
#include "plan/batch_parts.hpp"
#include "validate/lower.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

inline plan_cache& thread_plan_cache() {
  thread_local plan_cache cache;
  return cache;
}

/// What the stream's device offers a walker's kernels. It is no template, so that `plan_call` is compiled only once.
struct device_query {
  runtime_result (*of_kernels)(bool fusing, walker_kind, cudaStream_t, launch_limits&);
  bool fusing;
  cudaStream_t stream;
  bool clusters;

  status operator()(walker_kind walker, launch_limits& limits) const {
    const runtime_result result = of_kernels(fusing, walker, stream, limits);
    if (!clusters) limits.kernel.max_cluster_blocks = 1;
    return status_of(result);
  }
};

/// Its requests are valid, have their samples along one axis, and have no padding.
template <class Call>
class tiled_call {
public:
  tiled_call(const typename Call::own& own, cudaStream_t stream) : own_(own), stream_(stream) {}

  status run(const norm_request& request, const workspace& scratch) const {
    if constexpr (Call::backward) {
      if (element_count(request.x()) == 0) return run_empty_backward(request, scratch);
    }
    if (!request.moving || request.frozen) return in_parts(request, scratch);
    // Moving statistics take in the batch, and then normalise it as frozen ones would.
    status updated = at_once(reduction_of(request), scratch);
    if (!updated.ok()) return updated;
    norm_request frozen = request;
    freeze(frozen, request.statistics.running_mean, request.statistics.running_var);
    return at_once(frozen, scratch);
  }

  status plan(const norm_request& request, planned_call& call, bool clusters = true) const {
    const auto of_kernels = [](bool fusing, walker_kind walker, cudaStream_t on, launch_limits& limits) {
      return kernels(fusing, walker).query(on, limits);
    };
    const bool fusing = request.needs_fusing_build();
    return plan_call(request, Call::walkers, fusing ? builds_of<Call, has_fusing_list> : builds_of<Call, false>,
                     device_query{of_kernels, fusing, stream_, clusters}, thread_plan_cache(), call);
  }

  status at_once(const norm_request& request, const workspace& scratch) const {
    if (statistic_count(request) == 0) return {};
    planned_call call;
    for (bool clusters = true;; clusters = false) {
      if (status planned = plan(request, call, clusters); !planned.ok()) return planned;
      if (request.options.report != nullptr) report_plan(call, thread_plan_cache(), *request.options.report);
      const runtime_result result = launch_all<element, Call::backward>(
          kernels(request.needs_fusing_build(), call.input.problem.walker), call, own_, scratch, stream_);
      // A device can have less room than it says, as under MPS. Another plan would give other bits, though, and only to
      // the batches that are large enough to be refused.
      if (!result.too_large || !clusters || is_batch_invariant(request)) return status_of(result);
    }
  }

private:
  using element = typename Call::element;
  static constexpr bool has_fusing_list = Call::value.tag == tag_kind::with_fusions;

  static walker_kernels<typename Call::own> kernels(bool fusing, walker_kind walker) {
    return fusing ? kernels_for<Call, has_fusing_list>(walker) : kernels_for<Call, false>(walker);
  }

  status in_parts(const norm_request& request, const workspace& scratch) const {
    const int64_t samples = request.x().sizes[0];
    const int64_t most = samples_at_once(request);
    if (most == samples) return at_once(request, scratch);
    // A last part that had no plan would be found out only after the others were written.
    const int64_t last = (samples - 1) / most * most;
    planned_call call;
    if (status planned = plan(part_of_batch(request, last, samples - last), call); !planned.ok()) return planned;
    return for_each_batch_part(request, scratch,
                               [&](const norm_request& part, const workspace& room) { return at_once(part, room); });
  }

  /// The gradients of an empty tensor are 0, whatever its statistics are. Group norm's have no columns to come from.
  NORMSHIFT_COLD status run_empty_backward(norm_request request, const workspace& scratch) const {
    request.statistics.given_mean = request.statistics.given_rstd = nullptr;
    norm_request without_sums = request;
    if (!request.batch_norm) without_sums.gradients = {};
    const status result = at_once(without_sums, scratch);
    if (!result.ok() || request.batch_norm || request.x().sizes[1] == 0) return result;
    return status_of(launch_empty_sums<element>(request, stream_));
  }

  const typename Call::own& own_;
  cudaStream_t stream_;
};

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
