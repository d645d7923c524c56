// Plans a call's tiles on the device, and launches them.
#pragma once

#include "launch/tiles.hpp"
#include "plan/batch_parts.hpp"
#include "validate/lower.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline plan_cache& thread_plan_cache() {
  thread_local plan_cache cache;
  return cache;
}

/// Its requests are valid, have their samples along one axis, and have no padding.
class tiled_call {
public:
  explicit tiled_call(const norm_kernels& kernels) : kernels_(kernels) {}

  status run(const norm_request& request, const workspace& scratch) const {
    if (request.backward && request.elements() == 0) return run_empty_backward(request, scratch);
    if (request.batch_norm && request.has_plane_mean()) return plane_by_plane(request, scratch);
    if (!request.moving || request.frozen) return in_parts(request, scratch);
    // Moving statistics take in the batch, and then normalise it as frozen ones would.
    status updated = at_once(reduction_of(request), scratch);
    if (!updated.ok()) return updated;
    norm_request frozen = request;
    freeze(frozen, request.statistics.running_mean, request.statistics.running_var);
    return at_once(frozen, scratch);
  }

  status plan(const norm_request& request, planned_call& call, bool clusters = true) const {
    const bool fusing = request.needs_fusing_build();
    const tile_builds& builds = kernels_.menu.tiles(fusing);
    const auto query = [&](walker_kind walker, launch_limits& limits) {
      // The general build has the most registers, but for those that have an SM to themselves.
      const int threads = resident_threads(walker, request.backward, request.element_bytes, builds.items[0]);
      const runtime_result result =
          query_limits(kernels_, {kernel_kind::tiles, fusing, false, walker}, threads, limits);
      if (!clusters) limits.kernel.max_cluster_blocks = 1;
      return status_of(result);
    };
    const auto tuned = [&](const planner_input& input) { return kernels_.tuned_variant(input); };
    return plan_call(request, kernels_.menu.walkers, builds, query, tuned, thread_plan_cache(), call);
  }

  status at_once(const norm_request& request, const workspace& scratch) const {
    if (statistic_count(request) == 0) return {};
    if (status tuned = kernels_.tune(request, scratch); !tuned.ok()) return tuned;
    planned_call call;
    for (bool clusters = true;; clusters = false) {
      if (status planned = plan(request, call, clusters); !planned.ok()) return planned;
      if (request.options.report != nullptr) report_plan(call, thread_plan_cache(), *request.options.report);
      if (request.border != nullptr)
        request.border->has_row_ends = (call.input.problem.stages & set_of<stages::padding>) != 0;
      const runtime_result result = launch_all(call, scratch, kernels_);
      // A device can have less room than it says, as under MPS. Another plan would give other bits, though, and only to
      // the batches that are large enough to be refused.
      if (!result.too_large || !clusters || is_batch_invariant(request)) return status_of(result);
    }
  }

private:
  /// A batch norm's threads pass from sample to sample, so they cannot sum planes. Once it has its statistics, it goes
  /// on as a group norm with a group for each channel.
  status plane_by_plane(norm_request request, const workspace& scratch) const {
    domain_statistics& statistics = request.statistics;
    if (!request.frozen) {
      norm_request first = reduction_of(request);
      first.statistics = statistics;
      if (status found = at_once(first, scratch); !found.ok()) return found;
      statistics = {};
      statistics.given_mean = first.statistics.mean;
      statistics.given_rstd = first.statistics.rstd;
    }
    request.batch_norm = false;
    request.frozen = request.has_channel_statistics = true;
    request.groups = request.x().sizes[1];
    request.options.schedule = schedule::automatic;
    request.options.batch_invariant = false;
    return at_once(request, scratch);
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
    return status_of(launch_empty_sums(request, kernels_));
  }

  const norm_kernels& kernels_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
