// The kernels that a call's template arguments compile, and launching a plan's.
#pragma once

#include "../../../host/diagnostics.cuh"
#include "../../device/tiles/blanking_kernel.cuh"
#include "../../device/tiles/kernel.cuh"
#include "../shape/tags.hpp"
#include "tile_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// The builds for one walker. As a value, so that the host code around them is compiled once for all walkers.
template <class Activation>
struct walker_kernels {
  using arguments = norm_kernel_arguments<Activation>;
  using kernel = void (*)(arguments);

  /// Without the stashing builds, whose registers say nothing of how many other blocks fit an SM.
  runtime_result (*query)(cudaStream_t, launch_limits&);
  runtime_result (*prepare_all)(cudaStream_t, launch_limits&);
  kernel by_build[build_kinds];
};

template <class Layout, class Walker, bool Backward, class Activation>
class compiled_builds {
public:
  template <int... Kinds>
  static walker_kernels<Activation> kernels(std::integer_sequence<int, Kinds...>) {
    return {query_limits<blanking_kernel<>, norm_kernel<Walker, Backward, Activation, compiled(Kinds, false)>...>,
            query_limits<norm_kernel<Walker, Backward, Activation, compiled(Kinds)>...>,
            {norm_kernel<Walker, Backward, Activation, compiled(Kinds)>...}};
  }

private:
  static constexpr bool is_relu = std::is_same_v<Activation, relu>;
  static constexpr bool is_cheap = is_relu || std::is_same_v<Activation, identity>;
  static constexpr build_kind general =
      contains(builds_of<Layout>, build_kind::general) ? build_kind::general : build_kind::fusing;

  /// No plan asks for a build that supports nothing or that the call leaves out, so another takes its place.
  static constexpr build_kind compiled(int number, bool with_stashing = is_cheap) {
    const auto kind = static_cast<build_kind>(number);
    const bool exists = contains(builds_of<Layout>, kind) && build_of(Walker::kind, Backward, kind).supported != 0 &&
                        (with_stashing || !is_stashing(kind)) && (is_relu || !is_residual(kind));
    return exists ? kind : general;
  }
};

template <class Layout, class T, bool Backward, class Activation>
walker_kernels<Activation> kernels_for(walker_kind walker) {
  constexpr std::make_integer_sequence<int, build_kinds> kinds;
  if constexpr (walkers_of<Layout>.columns) {
    if (walker == walker_kind::columns)
      return compiled_builds<Layout, columns_walker<T>, Backward, Activation>::kernels(kinds);
  }
  if constexpr (walkers_of<Layout>.planes) {
    if (walker == walker_kind::planes)
      return compiled_builds<Layout, planes_walker<T>, Backward, Activation>::kernels(kinds);
  }
  return compiled_builds<Layout, strided_walker<T>, Backward, Activation>::kernels(kinds);
}

/// With `dependent`, the kernel that writes the pairs lets this one start early.
template <class T>
runtime_result launch_final_sums(const norm_request& request, const final_sum_layout& layout, const uint64_t* pairs,
                                 bool dependent, cudaStream_t stream) {
  final_sum_parameters parameters = {make_final_sum_work(request.x(), layout, 0), request.gradients, pairs,
                                     request.channels.float_parameters};
  return launch(final_sums_kernel<T>, final_sums_shape(layout.workers, dependent), stream, parameters);
}

/// Leaves the shares of dgamma and dbeta in a few rows, and `layout` as their final sum needs it. That waits for the
/// last part of a batch.
template <class T>
runtime_result launch_fold(const norm_request& request, final_sum_layout& layout, uint64_t* pairs, bool dependent,
                           cudaStream_t stream) {
  const batch_part& part = request.part;
  final_sum& sum = layout.sums[affine_gradients];
  const int64_t count = sum.items * sum.outputs;
  sum.items = part.carry != nullptr ? folded_rows(sum.outputs) : (std::min)(folded_rows(sum.outputs), sum.items);
  const int64_t outputs = sum.items * sum.outputs;
  fold_parameters parameters = {pairs, part.carry != nullptr ? part.carry : pairs, count,
                                make_divisor<uint64_t>(outputs), !part.is_first};
  sum.first_pair = (parameters.target - pairs) / (statistic_bytes(sizeof(T)) / 4);
  if (!part.is_last) sum.outputs = 0;
  return launch(fold_kernel<statistic_t<T>>, final_sums_shape(outputs, dependent), stream, parameters);
}

/// Group norm of an empty tensor has no plan, yet its gradients are 0.
template <class T>
NORMSHIFT_COLD runtime_result launch_empty_sums(const norm_request& request, cudaStream_t stream) {
  launch_limits limits;
  const runtime_result usable = query_limits<final_sums_kernel<T>>(stream, limits);
  const tensor_desc& x = request.x();
  const channel_gradients& gradients = request.gradients;
  const final_sum_layout layout = lay_out_final_sums(
      x.sizes[0], x.sizes[1], 0, {gradients.of_parameters(), gradients.of_modulation(), gradients.of_bias()});
  if (usable.error != nullptr || layout.workers == 0) return usable;
  return launch_final_sums<T>(request, layout, nullptr, false, stream);
}

/// If the first launch is refused, nothing has run.
template <class T, bool Backward, class Activation>
runtime_result launch_all(const walker_kernels<Activation>& kernels, const planned_call& call,
                          const Activation& activation, const workspace& scratch, cudaStream_t stream) {
  const launch_list& list = call.launches;
  norm_kernel_arguments<Activation> arguments = {make_parameters(call, scratch), activation};
  runtime_result result;
  launch_limits unused; // NOLINT(misc-const-correctness): the call sets it.
  if (call.plan.stash > 0) result = kernels.prepare_all(stream, unused);
  feature_set in_place = 0;
  if (list.blanked_bytes > 0 && result.error == nullptr) {
    blanking_parameters blanking = make_blanking(call, scratch);
    result = launch(blanking_kernel<>, list.blanking, stream, blanking);
    in_place = only_if(call.geometry.request->works_in_place(), feature::in_place);
  }
  for (int i = 0; i < list.tile_launches && result.error == nullptr; ++i) {
    arguments.parameters.needs = list.tiles[i].needs | in_place;
    result = launch(kernels.by_build[static_cast<int>(call.plan.build)], list.tiles[i].shape, stream, arguments);
  }
  if constexpr (Backward) {
    if (result.error != nullptr || !list.launches_final_sums) return result;
    const norm_request& request = *call.geometry.request;
    const bool overlaps = call.input.kernel.dependent_launch != 0;
    uint64_t* const pairs = arguments.parameters.partials.pairs;
    final_sum_layout sums = list.workspace.final_sums;
    if (call.input.problem.has(feature::folds_sums))
      result =
          launch_fold<T>(request, sums, pairs, (arguments.parameters.needs & feature::starts_next_launch) != 0, stream);
    if (result.error == nullptr) return launch_final_sums<T>(request, sums, pairs, overlaps, stream);
  }
  return result;
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
