// Group norm with statistics for each pixel. There a group is one row of a tile, and in channels-first a pack spans
// groups, so neither of the other kernels suits it.
#pragma once

#include "backward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Each block leaves a share of dgamma, so there is only one wave of them, and they take the patches in turns.
template <class Policy>
NORMSHIFT_DEVICE void backward_in_turns(const typename Policy::arguments& arguments, const launch_features& features,
                                        const pixel_role& role) {
  const pixel_tiling& tiling = arguments.parameters.tiling;
  const int stride = tiling.splits * tiling.patches;
  pixel_backward<Policy> pass(arguments, features, role);
  pass.block.stage_channels();
  sync_block();
  NORMSHIFT_NO_UNROLL
  for (int first = role.split * tiling.patches; first < tiling.all_patches; first += stride) {
    pass.normalise({tiling, role, first}, [&] {
      const typename Policy::member next(tiling, role, first + stride);
      pixel_source<Policy>(arguments, features, next).template prefetch<read_operands<true>>();
    });
  }
  pass.finish();
}

template <class T, bool Backward, class Own, bool General, stage_set Present, stage_set Possible,
          class Needs = known_needs<>>
struct pixel_kernel {
  /// The stages of a sum are all run, on zeros if need be. A test for each would keep all of x widened, which spills.
  static constexpr build chosen =
      pixel_build(Backward, General, {Present | only_if(!Backward, set_of<stages_of_x>& Possible), Possible});
  static constexpr build known = Needs::narrow(chosen);
  static constexpr stage_set possible = Possible;
  static constexpr int threads = most_pixel_threads(Backward, General);
  static constexpr bool backward = Backward;
  static constexpr bool has_matrix_records = (chosen.supported & feature::sample_matrices) != 0;

  using own = Own;
  using arguments = kernel_arguments<pixel_parameters, patch_operand, pixel_record_count(chosen), Own>;
  using member = pixel_member<T, held_patches(Backward, General, sizeof(T)), line_reader<T, Possible>::may_repeat>;

  NORMSHIFT_DEVICE static void run(const arguments& given) {
    const launch_features features = features_of<pixel_kernel>(given.parameters.needs);
    const pixel_role role(given.parameters.tiling);
    let_next_kernel_start(); // The final sums, or the border.
    if constexpr (Backward) {
      backward_in_turns<pixel_kernel>(given, features, role);
    } else {
      pixel_forward<pixel_kernel>(given, features, role);
    }
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
