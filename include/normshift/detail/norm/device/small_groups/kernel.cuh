// Group norm of groups that a block can hold in registers. A tile pays for each of its columns once, which a long
// column repays. Here a thread pays for its elements once, and then takes them from sample after sample.
#pragma once

#include "backward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Activation>
struct small_group_arguments {
  small_group_parameters parameters;
  Activation activation;
};

template <class Member, bool Backward, class Activation>
NORMSHIFT_DEVICE void normalise_small_groups(const small_group_parameters& parameters, const launch_features& features,
                                             const Activation& activation) {
  using pass_type = std::conditional_t<Backward, group_backward<Member, Activation>, group_forward<Member, Activation>>;
  const group_tiling& tiling = parameters.tiling;
  prefetch_head(parameters.x_head);
  if (Backward) prefetch_head(parameters.dy_head);
  if (Backward) let_next_kernel_start();
  Member member(parameters);
  const auto prefetch_step = [&](int ahead) {
    member.prefetch(x_operand, ahead);
    if (Backward) member.prefetch(dy_operand, ahead);
  };

  // During a step the next is on its way to registers, and where that costs few instructions, the one after it to L2.
  // Looking further ahead is 4% slower.
  typename pass_type::inputs next(parameters.sources, member, 0);
  prefetch_step(1);
  // NOLINTNEXTLINE(misc-const-correctness): backward keeps its sums in it.
  pass_type pass(parameters, features, member, activation);
  if (member.is_in_cluster()) open_cluster(parameters);
  NORMSHIFT_NO_UNROLL
  for (int step = 0; step < tiling.steps; ++step) {
    const auto current = next.get();
    pass.normalise(current, step, [&] {
      next = {parameters.sources, member, 1};
      if (Member::takes_packs) prefetch_step(2);
    });
    member.next_sample();
  }
  pass.finish();
}

template <class T, bool Backward, bool Packs>
inline constexpr int group_threads = most_group_threads(Backward, sizeof(T), Packs);
template <bool Backward>
inline constexpr feature_set small_group_features = small_group_build(Backward).supported;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T, bool Backward, class Activation, bool Packs>
NORMSHIFT_KERNEL((group_threads<T, Backward, Packs>))
void small_group_kernel(const NORMSHIFT_GRID_CONSTANT small_group_arguments<Activation> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    const launch_features features = {arguments.parameters.needs & small_group_features<Backward>};
    normalise_small_groups<group_member<T, Packs>, Backward>(arguments.parameters, features, arguments.activation);
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
