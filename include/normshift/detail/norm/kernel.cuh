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
  const norm_parameters& parameters = arguments.parameters;
  const norm_stages stages = known_stages<Walker, Backward, Kind>(parameters.stages);
  const block_role role = find_block_role(parameters.tiling);
  norm_block<Walker, Backward, Activation, Kind>(parameters, stages, role, arguments.activation).run();
}

template <class Walker, bool Backward, class Activation>
class norm_kernels {
public:
  using arguments = norm_kernel_arguments<Activation>;

  static runtime_result query(cudaStream_t stream, launch_limits& limits) {
    return query_limits<arguments, build<kernel_kind::general>, build<kernel_kind::local>, build<kernel_kind::grid>,
                        build<kernel_kind::applying>>(stream, limits);
  }

  static auto of_kind(kernel_kind kind) {
    if (kind == kernel_kind::local) return build<kernel_kind::local>;
    if (kind == kernel_kind::grid) return build<kernel_kind::grid>;
    return kind == kernel_kind::applying ? build<kernel_kind::applying> : build<kernel_kind::general>;
  }

private:
  /// A kind that no plan can ask of this walker and direction is not compiled.
  template <kernel_kind Kind>
  static constexpr bool exists = Walker::kind != walker_kind::strided && !(Backward && Kind == kernel_kind::applying);

  template <kernel_kind Kind>
  static constexpr void (*build)(arguments) = norm_kernel < Walker,
                        Backward, Activation, exists<Kind> ? Kind : kernel_kind::general > ;
};

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
