// From a request to the GPU: validate, canonicalise, plan, launch.
#pragma once

#include "../diagnostics.cuh"
#include "../plan/batch_invariance.hpp"
#include "../plan/lower_norm_args.hpp"
#include "launch.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// What `channels_first` means to group norm. Unlike batch norm it never walks planes as columns, so it spares the
/// compiler that walker.
struct only_planes {};

template <>
inline constexpr bool is_layout<only_planes> = true;

template <class Layout>
using group_norm_layout = std::conditional_t<std::is_same_v<Layout, channels_first>, only_planes, Layout>;

NORMSHIFT_BEGIN_LAUNCHERS

inline plan_choice cached_plan(const planner_input& input, int variant) {
  thread_local plan_cache cache;
  return cache.find_or_choose(input, variant);
}

inline plan_choice plan_for(const norm_request& request, const planner_input& input) {
  if (!is_batch_invariant(request)) return cached_plan(input, request.options.plan_variant);
  planner_input nominal = input;
  nominal.problem = with_nominal_batch(input.problem, request);
  plan_choice choice = cached_plan(nominal, request.options.plan_variant);
  return fit_teams_to_batch(input.problem, choice.plan) ? choice : plan_choice{};
}

inline void report_plan(plan_report* report, const planner_input& input, const plan_choice& choice) {
  if (report == nullptr) return;
  report->schedule = choice.plan.schedule;
  report->tuned = input.problem.walker != walker_kind::strided;
  report->variants = choice.variants;
  const auto used = static_cast<std::size_t>(lay_out_workspace(input.problem, choice.plan).bytes);
  report->workspace_bytes = (std::max)(report->workspace_bytes, used); // Moving statistics take two plans.
  print_plan(input, choice.plan, report->text, sizeof report->text);
}

template <class T, bool Backward, class Activation>
status plan_and_launch(const norm_builds<Activation>& builds, const norm_request& request, const norm_matrix& matrix,
                       const Activation& activation, const workspace& scratch, cudaStream_t stream) {
  launch_limits limits; // NOLINT(misc-const-correctness): the query fills it in.
  runtime_result result = builds.query(stream, limits);
  if (result.error != nullptr) return status_of(result);

  const norm_problem problem = describe_problem(request, matrix, builds.walker);
  planner_input input = make_planner_input(problem, limits.device, limits.kernel, request.options);
  while (true) {
    const plan_choice choice = plan_for(request, input);
    if (choice.variants == 0) {
      return failure(status_code::unsupported, "no plan with options.schedule (%d) fits this tensor on this device",
                     static_cast<int>(request.options.schedule));
    }
    report_plan(request.options.report, input, choice);
    norm_kernel_arguments<Activation> arguments{make_parameters(request, matrix, problem, choice.plan, scratch),
                                                activation};
    result = launch_plan<T, Backward>(builds, input, choice.plan, arguments, stream);
    // A device can have less room than it says, as under MPS. Plans that need no blocks to run together remain.
    // They would give other bits, and only to the batches that are large enough to be refused.
    const bool can_retreat =
        (input.grid_sms > 0 || input.kernel.max_cluster_blocks > 1) && !is_batch_invariant(request);
    if (!result.too_large || !can_retreat) return status_of(result);
    input.grid_sms = 0;
    input.kernel.max_cluster_blocks = 1;
  }
}

template <class Layout, class T, bool Backward, class Activation>
status run_valid(const norm_request& request, const Activation& activation, const workspace& scratch,
                 cudaStream_t stream) {
  norm_matrix matrix = canonicalise(request);
  if (matrix.columns == 0) return {};

  constexpr compiled_walkers compiled = {!std::is_same_v<Layout, only_planes>, !std::is_same_v<Layout, channels_last>};
  walker_kind walker = walker_kind::strided;
  if (!is_batch_invariant(request)) {
    walker = choose_walker(matrix, request, compiled);
  } else if (walker = walker_for_one_sample(request, compiled); walker != walker_kind::strided) {
    if (choose_walker(matrix, request, compiled) != walker) {
      return failure(
          status_code::unsupported,
          "options.batch_invariant needs samples that start a multiple of 16 bytes apart, in tensors below 64 GiB");
    }
  }
  const auto strided = builds_for<strided_walker<T>, Backward, Activation>();
  auto builds = strided;
  if constexpr (compiled.columns) {
    if (walker == walker_kind::columns) builds = builds_for<columns_walker<T>, Backward, Activation>();
  }
  if constexpr (compiled.planes) {
    if (walker == walker_kind::planes) builds = builds_for<planes_walker<T>, Backward, Activation>();
  }
  const status result = plan_and_launch<T, Backward>(builds, request, matrix, activation, scratch, stream);
  if (walker == walker_kind::strided || result.code() != status_code::unsupported) return result;
  // The strided walker can split a domain anywhere, so it has plans where a tile of whole packs would be too large.
  return plan_and_launch<T, Backward>(strided, request, canonicalise(request), activation, scratch, stream);
}

/// The gradients of an empty tensor are 0, whatever its statistics are. Group norm's have no columns to come from.
template <class Layout, class T, class Activation>
status run_empty_backward(norm_request request, const Activation& activation, const workspace& scratch,
                          cudaStream_t stream) {
  request.statistics.given_mean = request.statistics.given_rstd = nullptr;
  norm_request without_sums = request;
  if (!request.batch_norm) without_sums.gradients = {};
  const status result = run_valid<Layout, T, true>(without_sums, activation, scratch, stream);
  if (!result.ok() || request.batch_norm || request.x.desc.sizes[1] == 0) return result;
  return status_of(launch_empty_finish<T>(request, stream));
}

template <class Layout, class T, bool Backward, class Activation>
status run_norm(norm_request request, const Activation& activation, const workspace& scratch, cudaStream_t stream) {
  if constexpr (check_template_arguments<Layout, T, Activation>()) {
    request.relu = std::is_same_v<Activation, relu>;
    request.identity = std::is_same_v<Activation, identity>;
    if (request.options.report != nullptr) *request.options.report = {};
    if (status verdict = validate(request, scratch); !verdict.ok()) return verdict;

    if constexpr (Backward) {
      if (element_count(request.x.desc) == 0)
        return run_empty_backward<Layout, T>(request, activation, scratch, stream);
    }
    // Moving statistics take in the batch, and then normalise it as frozen ones would.
    if (request.moving && !request.frozen) {
      status updated = run_valid<Layout, T, Backward>(reduction_of(request), activation, scratch, stream);
      if (!updated.ok()) return updated;
      freeze(request, request.statistics.running_mean, request.statistics.running_var);
    }
    return run_valid<Layout, T, Backward>(request, activation, scratch, stream);
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
