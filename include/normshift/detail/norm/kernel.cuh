// The one kernel behind both norms, and its builds for each `kernel_kind`.
#pragma once

#include "block.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Activation>
struct norm_kernel_arguments {
  norm_parameters parameters;
  Activation activation;
};

/// The same stages, with constants for those that every launch of this build has in common. That is all it takes for
/// the compiler to leave out the rest.
template <class Walker, bool Backward, kernel_kind Kind>
NORMSHIFT_DEVICE norm_stages known_stages(norm_stages stages) {
  constexpr bool reduces = Kind != kernel_kind::applying;
  if (Walker::kind != walker_kind::strided) stages.across = Walker::kind == walker_kind::columns;
  if (Walker::kind != walker_kind::columns) stages.joined = false;
  if (!Backward) stages.sums_parameters = stages.sums_modulation = stages.sums_bias = stages.finishes = false;
  if (Kind == kernel_kind::general) return stages;

  stages.own_totals = stages.reduces = stages.merges = reduces;
  stages.settles = stages.applies = true;
  stages.lone_elements = false;
  if (reduces && Walker::kind == walker_kind::planes) stages.reshaped = false;
  if (Kind != kernel_kind::grid) stages.repeats = stages.posts = stages.relays = stages.finishes = false;
  if (Kind != kernel_kind::local) stages.clustered = stages.warps_publish = false;
  if (Kind != kernel_kind::local || !Backward) stages.has_dependent = false;
  stages.collects = stages.posts;
  return stages;
}

/// The threads that should fit an SM, which sets the registers of each: 64, 80 or 128, the fewest without spills.
/// A thread keeps up to six values for each of its columns.
template <class Walker, bool Backward>
inline constexpr int resident_threads = [] {
  if (sizeof(typename Walker::element) == 8) return 512;
  const bool heavy = Walker::kind == walker_kind::strided || Walker::columns == 8;
  if (Backward) return heavy ? 512 : 768;
  return heavy ? 768 : 1024;
}();

NORMSHIFT_BEGIN_LAUNCHERS

template <class Walker, bool Backward, class Activation, kernel_kind Kind>
NORMSHIFT_KERNEL((resident_threads<Walker, Backward>))
void norm_kernel(const NORMSHIFT_GRID_CONSTANT norm_kernel_arguments<Activation> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    const norm_parameters& parameters = arguments.parameters;
    const norm_stages stages = known_stages<Walker, Backward, Kind>(parameters.stages);
    const block_role role = find_block_role(parameters.tiling, block_index());
    norm_block<Walker, Backward, Activation, Kind>(parameters, stages, role, arguments.activation).run();
  }
}

/// The builds for one walker. As a value, so that the host code around them is compiled once for all walkers.
template <class Activation>
struct norm_builds {
  using arguments = norm_kernel_arguments<Activation>;
  using kernel = void (*)(arguments);

  walker_kind walker;
  runtime_result (*query)(cudaStream_t, launch_limits&);
  kernel by_kind[4];

  template <kernel... Kernels>
  static norm_builds of(walker_kind walker) {
    return {walker, query_limits<arguments, Kernels...>, {Kernels...}};
  }
};

/// A kind that no plan can ask of this walker and direction is not compiled.
template <class Walker, bool Backward, class Activation>
norm_builds<Activation> builds_for() {
  constexpr bool packed = Walker::kind != walker_kind::strided;
  constexpr kernel_kind general = kernel_kind::general;
  constexpr kernel_kind local = packed ? kernel_kind::local : general;
  constexpr kernel_kind grid = packed ? kernel_kind::grid : general;
  constexpr kernel_kind applying = packed && !Backward ? kernel_kind::applying : general;
  return norm_builds<Activation>::template of<
      norm_kernel<Walker, Backward, Activation, general>, norm_kernel<Walker, Backward, Activation, local>,
      norm_kernel<Walker, Backward, Activation, grid>, norm_kernel<Walker, Backward, Activation, applying>>(
      Walker::kind);
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
