// The kernels that a call's template arguments compile, and launching a plan's.
#pragma once

#include "../../device/tiles/blanking_kernel.cuh"
#include "../../device/tiles/kernel.cuh"
#include "final_sums.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// A list of builds for one walker. As a value, so that the host code around them is compiled once for all walkers.
template <class Own>
struct walker_kernels {
  /// Without the stashing builds, whose registers say nothing of how many other blocks fit an SM.
  runtime_result (*query)(cudaStream_t, launch_limits&);
  runtime_result (*prepare_all)(cudaStream_t, launch_limits&);
  runtime_result (*launch[std::extent_v<decltype(tile_builds::items)>])(const planned_call&, const norm_parameters&,
                                                                        const launch_shape&, const Own&, cudaStream_t);
};

template <class Policy>
runtime_result launch_tiles(const planned_call& call, const norm_parameters& parameters, const launch_shape& shape,
                            const typename Policy::own& own, cudaStream_t stream) {
  typename Policy::arguments arguments = {{}, {}, own};
  static_cast<norm_parameters&>(arguments.parameters) = parameters;
  describe_walk(call, Policy::possible, arguments.parameters, arguments.records);
  return launch(norm_kernel<Policy>, shape, stream, arguments);
}

template <class Call, bool Fusing>
inline constexpr tile_builds builds_of = Call::value.tiles(Fusing);

/// No plan asks for a build that the walker does not have, so the general one takes its place.
template <class Call, bool Fusing, class Walker, int Number, bool WithStashing = true>
struct compiled_build {
  static constexpr tile_build wanted = builds_of<Call, Fusing>.items[Number];
  static constexpr bool exists =
      build_of(Walker::kind, Call::backward, wanted).supported != 0 && (WithStashing || !wanted.stashes());
  static constexpr tile_build chosen = exists ? wanted : builds_of<Call, Fusing>.items[0];
  using policy =
      norm_policy<Walker, Call::backward, typename Call::own,
                  tile_build_type<chosen.kind, chosen.stages.present, chosen.stages.possible, chosen.only_batch_norm>>;
};

template <class Call, bool Fusing, class Walker, int... Numbers>
walker_kernels<typename Call::own> list_kernels(std::integer_sequence<int, Numbers...> /*builds*/) {
  return {query_limits<blanking_kernel<>,
                       norm_kernel<typename compiled_build<Call, Fusing, Walker, Numbers, false>::policy>...>,
          query_limits<norm_kernel<typename compiled_build<Call, Fusing, Walker, Numbers>::policy>...>,
          {launch_tiles<typename compiled_build<Call, Fusing, Walker, Numbers>::policy>...}};
}

template <class Call, bool Fusing>
walker_kernels<typename Call::own> kernels_for(walker_kind walker) {
  using element = typename Call::element;
  constexpr std::make_integer_sequence<int, builds_of<Call, Fusing>.count> builds;
  if constexpr (Call::walkers.columns) {
    if (walker == walker_kind::columns) return list_kernels<Call, Fusing, columns_walker<element>>(builds);
  }
  if constexpr (Call::walkers.planes) {
    if (walker == walker_kind::planes) return list_kernels<Call, Fusing, planes_walker<element>>(builds);
  }
  return list_kernels<Call, Fusing, strided_walker<element>>(builds);
}

/// If the first launch is refused, nothing has run.
template <class T, bool Backward, class Own>
runtime_result launch_all(const walker_kernels<Own>& kernels, const planned_call& call, const Own& own,
                          const workspace& scratch, cudaStream_t stream) {
  const launch_list& list = call.launches;
  norm_parameters parameters = make_parameters(call, scratch);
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
    parameters.needs = {list.tiles[i].needs | in_place, list.tiles[i].stages};
    result =
        kernels.launch[call.plan.build - call.input.builds->items](call, parameters, list.tiles[i].shape, own, stream);
  }
  if constexpr (Backward) {
    if (result.error != nullptr || !list.launches_final_sums) return result;
    const norm_request& request = *call.geometry.request;
    const bool overlaps = call.input.kernel.dependent_launch != 0;
    uint64_t* const pairs = parameters.partials.pairs;
    final_sum_layout sums = list.workspace.final_sums;
    if (call.input.problem.has(feature::folds_sums))
      result =
          launch_fold<T>(request, sums, pairs, (parameters.needs.features & feature::starts_next_launch) != 0, stream);
    if (result.error == nullptr) return launch_final_sums<T>(request, sums, pairs, overlaps, stream);
  }
  return result;
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
