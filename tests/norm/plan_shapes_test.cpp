// Plans that take a path of their own through the kernel. Each test looks for one among the plans of a small case.
#include "../support/suite.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

using namespace support;
using ns::detail::norm_plan;

namespace {

/// Checks the first variant whose forward plan is `wanted`, and the first whose backward plan is. Both must exist.
template <class Wanted>
void check_plan_where(norm_case test, Wanted wanted) {
  std::array<bool, 2> found = {};
  for (test.options.plan_variant = 1; !found[0] || !found[1]; ++test.options.plan_variant) {
    norm_trial trial(test);
    REQUIRE(trial.launch().ok());
    harness::synchronize(nullptr);
    for (const bool backward : {false, true}) {
      if (found.at(backward ? 1 : 0)) continue;
      const ns::plan_report& report = backward ? trial.backward_plan : trial.forward_plan;
      INFO(describe(test) << '\n' << report.text);
      REQUIRE(test.options.plan_variant <= report.variants);
      if (!wanted(plan_of(backward ? trial.backward_call() : trial.forward_call()).plan)) continue;
      found.at(backward ? 1 : 0) = true;
      CHECK(report.tuned);
      CHECK_CLEAN(trial.verify());
    }
  }
}

/// With a residual a call takes the kernel's general build, and without one the build for its schedule.
norm_case with_or_without_extras(norm_case test) {
  const auto [modulated, residual] = GENERATE(table<bool, bool>({{false, false}, {true, false}, {true, true}}));
  test.activation = activation::silu;
  test.bias = test.scale = test.shift = modulated && test.kind == norm_kind::group;
  test.residual_mode = residual ? ns::residual_mode::before_activation : ns::residual_mode::none;
  return test;
}

} // namespace

TEST_CASE("the warps of a block or a cluster send their own partials of a lone domain", "[schedules]") {
  NEEDS_DEVICE();
  const auto schedule = GENERATE(ns::schedule::block, ns::schedule::cluster);
  if (schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  const auto [kind, sizes, last, element] = GENERATE(table<norm_kind, shape, bool, dtype>({
      {norm_kind::group, {2, 48, 15, 9}, true, dtype::f16},
      {norm_kind::group, {2, 48, 15, 9}, false, dtype::f32},
      {norm_kind::group, {2, 6, 32, 24}, false, dtype::bf16},
      {norm_kind::batch, {4, 2, 32, 24}, false, dtype::f64},
  }));
  norm_case test = kind == norm_kind::group ? group_norm_case(sizes, 2, element) : batch_norm_case(sizes, element);
  test.place_all(last ? channels_last(sizes) : channels_first(sizes));
  test.options.schedule = schedule;
  check_plan_where(with_or_without_extras(test), [](const norm_plan& plan) { return plan.slice_domains == 1; });
}

TEST_CASE("a large team scatters the reduction of many domains", "[schedules]") {
  NEEDS_DEVICE();
  const shape sizes = {1, 128, 48};
  norm_case test = either_norm(sizes, 128, dtype::f16).place_all(channels_last(sizes));
  test.options.schedule = ns::schedule::grid;
  check_plan_where(with_or_without_extras(test), ns::detail::scatters_reduction);
}

TEST_CASE("a tile may have more columns than threads", "[schedules]") {
  NEEDS_DEVICE();
  const shape sizes = {1, 80, 3};
  norm_case test = either_norm(sizes, 4, dtype::f16).place_all(channels_last(sizes));
  test.options.schedule = GENERATE(ns::schedule::block, ns::schedule::grid);
  check_plan_where(with_or_without_extras(test),
                   [](const norm_plan& plan) { return plan.threads_across * 8 > plan.threads(); });
}

TEST_CASE("pixels that are no whole packs are joined into rows that are", "[schedules]") {
  NEEDS_DEVICE();
  const auto schedule = GENERATE(ns::schedule::two_kernels, ns::schedule::cluster, ns::schedule::grid);
  if (schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  const auto [channels, element] = GENERATE(table<int64_t, dtype>({{15, dtype::f16}, {18, dtype::f32}}));
  const shape sizes = {2, channels, 24, 10};
  norm_case test = either_norm(sizes, 3, element).place_all(channels_last(sizes));
  test.options.schedule = schedule;
  check_plan_where(with_or_without_extras(test), [](const norm_plan& plan) { return plan.row_splits > 1; });
}

TEST_CASE("dbias is whole when several blocks share the rows of a column", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({2, 16, 1024}, 2));
  test.options.schedule = GENERATE(ns::schedule::two_kernels, ns::schedule::grid);
  test.bias = true;
  check_plan_where(test, [](const norm_plan& plan) { return plan.row_splits > 1; });
}
