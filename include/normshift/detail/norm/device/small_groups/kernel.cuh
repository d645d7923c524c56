// Group norm of groups that a block can hold in registers. A tile pays for each of its columns once, which a long
// column repays. Here a thread pays for its elements once, and then takes them from sample after sample.
#pragma once

#include "backward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, bool Backward, class Own, bool Packs, stage_set Present, stage_set Possible,
          class Needs = known_needs<>>
struct small_group_kernel {
  static constexpr build known = Needs::narrow(small_group_build(Backward, {Present, Possible}));
  static constexpr stage_set possible = Possible;
  static constexpr int threads = most_group_threads(Backward, sizeof(T), Packs, {Present, Possible});

  using arguments = kernel_arguments<small_group_parameters, group_operand, record_count(Possible), Own>;
  using member_type = group_member<T, Backward, Packs, Possible>;
  using pass_type = std::conditional_t<Backward, group_backward<member_type, Own>, group_forward<member_type, Own>>;

  NORMSHIFT_DEVICE static void run(const arguments& given) {
    const small_group_parameters& parameters = given.parameters;
    const launch_features features = features_of<small_group_kernel>(parameters.needs);
    prefetch_head(parameters.x_head);
    if (Backward) prefetch_head(parameters.dy_head);
    if (Backward) let_next_kernel_start();
    member_type member(parameters, given.records, features);

    // During a step the next is on its way to registers, and where that costs few instructions, the one after it to L2.
    // Looking further ahead is 4% slower. The stages' operands wait in L2.
    typename pass_type::inputs next(parameters.sources, member);
    member.prefetch(0, ~common_operands);
    member.prefetch(1);
    pass_type pass(parameters, member, given.own);
    if (member.is_in_cluster()) open_cluster(parameters);
    NORMSHIFT_NO_UNROLL
    for (int step = 0; step < parameters.tiling.steps; ++step) {
      const auto current = next.get();
      pass.normalise(current, step, [&] {
        next.advance(parameters.sources, member);
        member.prefetch(2, Packs ? all_operands : ~common_operands);
      });
      member.next_sample();
    }
    pass.finish();
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
