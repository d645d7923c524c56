// Turns a plan into launches.
#pragma once

#include "../plan/norm_planner.hpp"
#include "kernel.cuh"
#include "make_parameters.hpp"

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
  if (parameters.finishing.workers == 0) return {};
  launch_shape shape;
  shape.threads = finishing_threads;
  shape.blocks = std::min<int64_t>(ceil_div(parameters.finishing.workers, finishing_threads), 1 << 16);
  shape.dependent = dependent;
  return launch(finish_gradients_kernel<T>, shape, stream, parameters);
}

/// Group norm of an empty tensor has no plan, yet its gradients are 0.
template <class T>
runtime_result launch_empty_finish(const norm_request& request, cudaStream_t stream) {
  launch_limits limits;
  const runtime_result usable = query_limits<norm_parameters, finish_gradients_kernel<T>>(stream, limits);
  if (usable.error != nullptr) return usable;
  const tensor_desc& x = request.x.desc;
  const channel_gradients& gradients = request.gradients;
  const pending_layout layout = lay_out_pending(
      x.sizes[0], x.sizes[1], 0, {gradients.of_parameters(), gradients.of_modulation(), gradients.of_bias()});
  norm_parameters parameters;
  parameters.stages.float_parameters = request.channels.float_parameters;
  parameters.gradients = gradients;
  parameters.finishing = make_finishing_work(x, layout);
  return launch_finish<T>(parameters, false, stream);
}

/// If the first launch is refused, nothing has run.
template <class T, bool Backward, class Activation>
runtime_result launch_plan(const norm_builds<Activation>& builds, const planner_input& input, const norm_plan& plan,
                           norm_kernel_arguments<Activation>& arguments, cudaStream_t stream) {
  const norm_problem& problem = input.problem;
  const auto kernel = builds.by_kind[static_cast<int>(kind_of_kernel(problem, plan))];
  norm_parameters& parameters = arguments.parameters;
  const bool overlaps = input.kernel.dependent_launch != 0;
  launch_shape shape;
  shape.blocks = plan.blocks();
  shape.threads = plan.threads();
  shape.shared_bytes = parameters.shared.bytes;
  shape.cooperative = plan.schedule == schedule::grid;
  if (plan.schedule == schedule::cluster) shape.cluster_blocks = static_cast<int>(plan.team_size());

  norm_stages& stages = parameters.stages;
  choose_cache_policies(input, plan, stages);
  const auto sum_columns = [&](bool here) {
    stages.sums_parameters = here && problem.parameter_sums;
    stages.sums_modulation = here && problem.modulation_sums;
    stages.sums_bias = here && problem.bias_sums;
  };
  stages.reduces = stages.merges = problem.reduces;
  stages.posts = uses_mailbox(plan);
  if (plan.schedule == schedule::two_kernels) {
    // dbias needs a column's sums and its domain's total in one block, so the second kernel then walks down again.
    sum_columns(!problem.bias_sums);
    stages.has_dependent = overlaps;
    if (const runtime_result result = launch(kernel, shape, stream, arguments); result.error != nullptr) return result;
    stages.merges = stages.posts = false;
    stages.reduces = problem.bias_sums;
    shape.dependent = overlaps;
  }
  sum_columns(stages.reduces);
  stages.collects = uses_mailbox(plan);
  stages.settles = true;
  stages.applies = problem.applies;
  const bool unfinished = parameters.finishing.workers > 0;
  stages.finishes = unfinished && plan.schedule == schedule::grid;
  if (const int extra = finishing_blocks(input, plan); extra > 0) {
    parameters.finishing.first_block = static_cast<int>(shape.blocks);
    shape.blocks += extra;
  }
  stages.has_dependent = overlaps && unfinished && !stages.finishes;
  const runtime_result result = launch(kernel, shape, stream, arguments);
  if constexpr (Backward) {
    if (result.error == nullptr && !stages.finishes) return launch_finish<T>(parameters, overlaps, stream);
  }
  return result;
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
