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

/// Each block leaves a share of dgamma, so there is only one wave of them, and they take the patches in turns.
template <class T, class Activation>
NORMSHIFT_DEVICE void backward_in_turns(const pixel_parameters& parameters, const launch_features& features,
                                        const pixel_role& role, const Activation& activation) {
  const pixel_tiling& tiling = parameters.tiling;
  const int stride = tiling.splits * tiling.patches;
  pixel_backward<T, Activation> pass(parameters, features, role, activation);
  let_next_kernel_start();
  pass.block.stage_channels();
  sync_block();
  NORMSHIFT_NO_UNROLL
  for (int first = role.split * tiling.patches; first < tiling.all_patches; first += stride) {
    pass.normalise({parameters, role, first}, [&] {
      const pixel_member<T, true> next(parameters, role, first + stride);
      next.prefetch(x_operand);
      next.prefetch(dy_operand);
    });
  }
  pass.finish();
}

template <bool Backward>
inline constexpr int pixel_threads = most_pixel_threads(Backward);
template <bool Backward>
inline constexpr feature_set pixel_features = pixel_build(Backward).supported;
template <bool Backward>
inline constexpr feature_set pixel_requirements = pixel_build(Backward).required;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T, bool Backward, class Activation>
NORMSHIFT_KERNEL(pixel_threads<Backward>)
void pixel_kernel(const NORMSHIFT_GRID_CONSTANT pixel_arguments<Activation> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    const pixel_parameters& parameters = arguments.parameters;
    const launch_features features = {(parameters.needs & pixel_features<Backward>) | pixel_requirements<Backward>};
    const pixel_role role(parameters.tiling);
    if constexpr (Backward) {
      backward_in_turns<T>(parameters, features, role, arguments.activation);
    } else {
      pixel_forward<T>(parameters, features, role, arguments.activation);
    }
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
