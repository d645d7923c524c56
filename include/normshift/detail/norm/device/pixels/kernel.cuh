// Group norm with statistics for each pixel. There a group is one row of a tile, and in channels-first a pack spans
// groups, so neither of the other kernels suits it.
#pragma once

#include "backward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Activation>
struct pixel_arguments {
  pixel_parameters parameters;
  Activation activation;
};

template <class T, class Pass>
NORMSHIFT_DEVICE void normalise_pixels(const pixel_parameters& parameters, const launch_features& features,
                                       const pixel_role& role, const Pass& pass) {
  const pixel_tiling& tiling = parameters.tiling;
  const auto walk_from = [&](int first_patch) { return pixel_walk<T>(parameters, features, role, first_patch); };
  const int stride = tiling.splits * tiling.patches;
  int first = role.split * tiling.patches;
  walk_from(first).template prefetch<Pass::inputs>();
  pass.begin();
  pass.block.stage_channels();
  NORMSHIFT_NO_UNROLL
  for (; first < tiling.all_patches; first += stride) {
    pass.normalise(walk_from(first), [&] {
      if (first + stride < tiling.all_patches) walk_from(first + stride).template prefetch<Pass::inputs>();
    });
  }
  pass.finish();
}

/// The threads that fit an SM without spills.
template <class T, bool Backward>
inline constexpr int pixel_threads = Backward ? 512 : 768;
template <bool Backward>
inline constexpr feature_set pixel_features = pixel_build(Backward).supported;
template <bool Backward>
inline constexpr feature_set pixel_requirements = pixel_build(Backward).required;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T, bool Backward, class Activation>
NORMSHIFT_KERNEL((pixel_threads<T, Backward>))
void pixel_kernel(const NORMSHIFT_GRID_CONSTANT pixel_arguments<Activation> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    using pass = std::conditional_t<Backward, pixel_backward<T, Activation>, pixel_forward<T, Activation>>;
    const pixel_parameters& parameters = arguments.parameters;
    const launch_features features = {(parameters.needs & pixel_features<Backward>) | pixel_requirements<Backward>};
    const pixel_role role(parameters.tiling);
    normalise_pixels<T>(parameters, features, role, pass(parameters, features, role, arguments.activation));
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
