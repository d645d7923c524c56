// Turns a plan into launches.
#pragma once

#include "../plan/norm_planner.hpp"
#include "kernel.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Measured on Hopper. Dropping inputs gains 3 to 10% while some of what is read twice can stay in L2, and loses 3%
/// once hardly any can. Dropping outputs gains up to 6% more, but loses 8% if everything fits anyway.
inline void choose_cache_policies(const planner_input& input, const norm_plan& plan, norm_stages& stages) {
  const norm_problem& problem = input.problem;
  const double l2_bytes = input.device.l2_bytes;
  stages.drops_inputs = keeps_on_chip(problem, plan) && bytes_awaiting_second_read(input, plan) < 5 * l2_bytes;
  stages.drops_outputs = stages.drops_inputs && tensor_bytes(problem) * problem.inputs() > 0.6 * l2_bytes;
  stages.first_dropped_step = static_cast<int>(step_count(problem, plan)) - (stages.drops_inputs ? plan.depth : 0);
}

NORMSHIFT_BEGIN_LAUNCHERS

template <class T>
runtime_result launch_finish(norm_parameters& parameters, bool dependent, cudaStream_t stream) {
  const pending_sums& pending = parameters.pending;
  const int64_t workers = round_up(pending.parameter_workers, finishing_threads) + pending.sample_workers;
  if (workers == 0) return {};
  launch_shape shape;
  shape.threads = finishing_threads;
  shape.blocks = std::min<int64_t>(ceil_div(workers, finishing_threads), 1 << 16);
  shape.dependent = dependent;
  return launch(finish_gradients_kernel<T>, shape, stream, parameters);
}

/// Group norm of an empty tensor has no plan, yet its gradients are 0.
template <class T>
runtime_result launch_empty_finish(const norm_request& request, cudaStream_t stream) {
  norm_parameters parameters;
  parameters.tiling.domains = request.x.desc.sizes[0];
  parameters.tiling.domain_columns = request.x.desc.sizes[1];
  parameters.wide_sample_columns = make_divisor<uint64_t>(request.x.desc.sizes[1]);
  parameters.channels = request.channels;
  parameters.gradients = request.gradients;
  parameters.pending = make_pending_sums(request, 0);
  return launch_finish<T>(parameters, false, stream);
}

/// If the first launch is refused, nothing has run.
template <class T, bool Backward, class Activation>
runtime_result launch_plan(void (*kernel)(norm_kernel_arguments<Activation>), const planner_input& input,
                           const norm_plan& plan, norm_kernel_arguments<Activation>& arguments, cudaStream_t stream) {
  norm_parameters& parameters = arguments.parameters;
  const bool overlaps = input.kernel.dependent_launch != 0;
  const bool unfinished = parameters.pending.column_sums != nullptr || parameters.pending.bias_sums != nullptr;
  launch_shape shape;
  shape.blocks = plan.blocks();
  shape.threads = plan.threads();
  shape.shared_bytes = parameters.shared.bytes;
  shape.cooperative = plan.schedule == schedule::grid;
  if (plan.schedule == schedule::cluster) shape.cluster_blocks = static_cast<int>(plan.team_size());

  norm_stages& stages = parameters.stages;
  choose_cache_policies(input, plan, stages);
  stages.reduces = input.problem.reduces;
  stages.posts = uses_mailbox(plan);
  if (plan.schedule == schedule::two_kernels) {
    stages.has_dependent = overlaps;
    if (const runtime_result result = launch(kernel, shape, stream, arguments); result.error != nullptr) return result;
    stages.reduces = stages.posts = false;
    shape.dependent = overlaps;
  }
  stages.collects = uses_mailbox(plan);
  stages.clustered = plan.schedule == schedule::cluster;
  stages.settles = true;
  stages.applies = input.problem.applies;
  stages.finishes = finishes_in_grid(input.problem, plan);
  if (const int extra = finishing_blocks(input, plan); extra > 0) {
    parameters.pending.first_block = static_cast<int>(shape.blocks);
    shape.blocks += extra;
  }
  stages.has_dependent = overlaps && unfinished && !stages.finishes;
  const runtime_result result = launch(kernel, shape, stream, arguments);
  if constexpr (Backward) {
    if (result.error == nullptr && unfinished && !stages.finishes)
      return launch_finish<T>(parameters, overlaps, stream);
  }
  return result;
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
