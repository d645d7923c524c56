// Group norm of groups that a block can hold in registers. A tile pays for each of its columns once, which a long
// column repays. Here a thread pays for its elements once, and then takes them from sample after sample.
#pragma once

#include "backward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, bool Backward, class Own, bool Packs, stage_set Present, stage_set Possible>
struct small_group_policy {
  static constexpr build chosen = small_group_build(Backward, {Present, Possible});
  static constexpr feature_set required = chosen.required;
  static constexpr feature_set supported = chosen.supported;
  static constexpr stage_set present = chosen.stages.present;
  static constexpr stage_set possible = Possible;
  static constexpr int threads = most_group_threads(Backward, sizeof(T), Packs, chosen.stages);
  static constexpr bool backward = Backward;

  using own = Own;
  using arguments = kernel_arguments<small_group_parameters, group_operand, record_count(Possible), Own>;
  using member = group_member<T, Backward, Packs, Possible>;
  using pass = std::conditional_t<Backward, group_backward<member, Own>, group_forward<member, Own>>;
};

template <class Policy>
NORMSHIFT_DEVICE void normalise_small_groups(const typename Policy::arguments& arguments) {
  const small_group_parameters& parameters = arguments.parameters;
  const launch_features features = features_of<Policy>(parameters.needs);
  prefetch_head(parameters.x_head);
  if (Policy::backward) prefetch_head(parameters.dy_head);
  if (Policy::backward) let_next_kernel_start();
  typename Policy::member member(parameters, arguments.records, features);

  // During a step the next is on its way to registers, and where that costs few instructions, the one after it to L2.
  // Looking further ahead is 4% slower. The stages' operands wait in L2.
  typename Policy::pass::inputs next(parameters.sources, member, 0);
  member.prefetch(0, ~common_operands);
  member.prefetch(1);
  // NOLINTNEXTLINE(misc-const-correctness): backward keeps its sums in it.
  typename Policy::pass pass(parameters, member, arguments.own);
  if (member.is_in_cluster()) open_cluster(parameters);
  NORMSHIFT_NO_UNROLL
  for (int step = 0; step < parameters.tiling.steps; ++step) {
    const auto current = next.get();
    pass.normalise(current, step, [&] {
      next = {parameters.sources, member, 1};
      member.prefetch(2, Policy::member::takes_packs ? all_operands : ~common_operands);
    });
    member.next_sample();
  }
  pass.finish();
}

NORMSHIFT_BEGIN_LAUNCHERS

template <class Policy>
NORMSHIFT_KERNEL(Policy::threads)
void small_group_kernel(const NORMSHIFT_GRID_CONSTANT typename Policy::arguments arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) normalise_small_groups<Policy>(arguments);
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
