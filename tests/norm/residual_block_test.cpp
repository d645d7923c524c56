// The builds for the end of a residual block: batch norm, the residual, and ReLU with its mask.
#include "../support/suite.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

#include <map>

using namespace support;
using ns::detail::build_kind;
using ns::detail::norm_plan;

namespace {

norm_case residual_block(const shape& sizes, dtype element) {
  norm_case test = batch_norm_case(sizes, element);
  test.activation = activation::relu;
  test.residual_mode = ns::residual_mode::before_activation;
  test.relu_mask = true;
  return test;
}

/// The first plan variant of each sort that takes this build. A walk that is shorter than the lookahead has a ring to
/// match, and must start no copy beyond it.
std::map<int, int> variants_of(const norm_case& test, bool backward, build_kind build) {
  const norm_trial unplanned(test);
  std::map<int, int> first_of_sort;
  int variant = 0;
  for_each_candidate(plan_of(backward ? unplanned.backward_call() : unplanned.forward_call()).input,
                     ns::detail::search_scope::everything, [&](const norm_plan& plan, const auto&) {
                       ++variant;
                       const bool is_short = plan.steps < lookahead_of(backward, build);
                       if (plan.build == build)
                         first_of_sort.emplace((is_short ? 1 : 0) + (plan.team_size() > 1 ? 2 : 0), variant);
                     });
  return first_of_sort;
}

} // namespace

TEST_CASE("the end of a residual block is right on short and long walks, alone and in teams", "[schedules]") {
  NEEDS_DEVICE();
  const auto [element, backward, has_dy2] = GENERATE(table<dtype, bool, bool>({
      {dtype::f16, false, false},
      {dtype::f32, true, false},
      {dtype::f16, true, true},
  }));
  const bool on_grid = GENERATE(false, true);
  norm_case test = in_either_layout(residual_block({5, 8, 35, 24}, element));
  if (has_dy2) test.dy2 = test.dy;
  const build_kind build = has_dy2 ? (on_grid ? build_kind::fusing_residual_grid : build_kind::fusing_residual_local)
                                   : (on_grid ? build_kind::residual_grid : build_kind::residual_local);
  const std::map<int, int> variants = variants_of(test, backward, build);
  REQUIRE(variants.size() >= 2);
  for (const auto& [sort, variant] : variants) {
    test.options.plan_variant = variant;
    INFO(describe(test));
    norm_trial trial(test);
    REQUIRE(trial.launch().ok());
    CHECK_CLEAN(trial.verify());
  }
}
