// Each schedule, forced on small shapes, on each walker.
#include "../support/suite.hpp"
#include "../support/variants.hpp"
#include <harness/planning.hpp>

using namespace support;

namespace {

enum class walk {
  channels_last,
  channels_first,
  ragged_planes,
  strided,
  cropped_pixels,
  skewed_planes,
  crossed,
  first_to_last,
  last_to_first
};

norm_case case_for(norm_kind kind, walk how, dtype element) {
  const bool odd = how == walk::ragged_planes || how == walk::skewed_planes || how == walk::crossed;
  const shape sizes = odd ? shape{2, how == walk::skewed_planes ? 36 : 40, 23, 19} : shape{2, 40, 16, 24};
  norm_case test = kind == norm_kind::group ? group_norm_case(sizes, 4, element) : batch_norm_case(sizes, element);
  const bool last = how == walk::channels_last || how == walk::cropped_pixels || how == walk::last_to_first;
  placement place = last ? channels_last(sizes) : channels_first(sizes);
  place.offset = how == walk::skewed_planes ? 1 : 0;
  test.place_all(place);
  if (how == walk::strided) test.x.offset = test.dx.offset = test.residual.offset = 1;
  if (how == walk::cropped_pixels) test.x = test.dy = channels_last(sizes, {0, 0, 2, 2});
  if (how == walk::crossed || how == walk::first_to_last) test.y = test.dy = channels_last(sizes);
  if (how == walk::last_to_first) test.y = test.dy = test.residual = channels_first(sizes);
  return test;
}

} // namespace

TEST_CASE("every schedule matches the reference on every walker", "[schedules]") {
  NEEDS_DEVICE();
  const auto schedule =
      GENERATE(ns::schedule::two_kernels, ns::schedule::block, ns::schedule::cluster, ns::schedule::grid);
  if (schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  const auto kind = GENERATE(norm_kind::group, norm_kind::batch);
  const auto how =
      GENERATE(walk::channels_last, walk::channels_first, walk::ragged_planes, walk::strided, walk::cropped_pixels,
               walk::skewed_planes, walk::crossed, walk::first_to_last, walk::last_to_first);

  // The element type and the features take turns, so that each meets every schedule and every walker.
  const int turn = static_cast<int>(schedule) + static_cast<int>(how);
  norm_case test =
      case_for(kind, how, harness::all_dtypes.at(static_cast<std::size_t>(turn + static_cast<int>(kind)) % 4));
  test.activation = turn % 2 == 0 || test.element == dtype::f64 ? activation::silu : activation::relu;
  test.residual_mode = turn % 2 == 0 ? ns::residual_mode::none : ns::residual_mode::before_activation;
  test.relu_mask = turn % 4 == 1 && test.activation == activation::relu && test.element != dtype::bf16 &&
                   how != walk::skewed_planes && how != walk::first_to_last;
  test.bias = test.scale = test.shift = kind == norm_kind::group && turn % 3 == 0;
  test.options.schedule = schedule;
  for (const int variant : {0, 1, 8, 30}) {
    test.options.plan_variant = variant;
    norm_trial trial(test);
    const ns::status result = trial.launch();
    INFO(describe(test) << '\n'
                        << trial.forward_plan.text << '\n'
                        << trial.backward_plan.text << '\n'
                        << result.message());
    REQUIRE(result.ok());
    CHECK(trial.forward_plan.schedule == schedule);
    CHECK(trial.backward_plan.schedule == schedule);
    if (variant > 0) CHECK(trial.forward_plan.tuned == (how != walk::strided && how != walk::crossed));
    CHECK_CLEAN(trial.verify());
  }
}

TEST_CASE("the README's kernel matches the reference on every schedule", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = case_for(norm_kind::group, GENERATE(walk::channels_last, walk::channels_first), dtype::f16);
  test.activation = activation::silu;
  test.float_parameters = true;
  test.options.schedule =
      GENERATE(ns::schedule::two_kernels, ns::schedule::block, ns::schedule::cluster, ns::schedule::grid);
  if (test.options.schedule == ns::schedule::cluster && !harness::device_has_clusters()) SKIP("no clusters");
  CHECK_CLEAN(check(test));
}

TEST_CASE("a tile too tall for shared memory is read again", "[schedules]") {
  NEEDS_DEVICE();
  const bool last = GENERATE(false, true);
  const shape sizes = {1, 8, 9000};
  norm_case test = group_norm_case(sizes, 1).place_all(last ? channels_last(sizes) : channels_first(sizes));
  test.options.schedule = ns::schedule::block;
  test.in_place = true;
  test.residual_mode = GENERATE(ns::residual_mode::none, ns::residual_mode::after_activation);
  CHECK_CLEAN(check(test));
}

TEST_CASE("a transposed tile too tall for shared memory is read again", "[schedules]") {
  NEEDS_DEVICE();
  const shape sizes = {1, 16, 4504};
  norm_case test = in_either_layout(group_norm_case(sizes, 1));
  test.y = test.dy = test.residual = test.x.strides[1] == 1 ? channels_first(sizes) : channels_last(sizes);
  test.options.schedule = ns::schedule::block;
  test.residual_mode = ns::residual_mode::before_activation;
  test.activation = activation::relu;
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
  for (const harness::call_plan& each : {plan_of(trial.forward_call()), plan_of(trial.backward_call())}) {
    CHECK(each.input.problem.walker == ns::detail::walker_kind::transposing);
    CHECK(each.plan.depth < each.plan.steps);
  }
}

TEST_CASE("options can rule out a grid barrier") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({2048, 8});
  const bool by_reserving = GENERATE(false, true);
  test.options.allow_grid_barrier = by_reserving;
  test.options.reserved_sms = by_reserving ? 1000 : 0;
  for (int variant = 0; variant < 60; variant += 5) {
    test.options.plan_variant = variant;
    norm_trial trial(test);
    REQUIRE(trial.launch().ok());
    CHECK(trial.forward_plan.schedule != ns::schedule::grid);
    CHECK_CLEAN(trial.verify());
  }
}

TEST_CASE("repeated calls give the same bits", "[repeats]") {
  NEEDS_DEVICE();
  const bool emulated = harness::device_is_emulated();
  const shape sizes = emulated ? shape{2, 16, 24, 24} : shape{8, 64, 128, 128};
  const bool last = GENERATE(false, true);
  norm_case test = group_norm_case(sizes, 4, dtype::f16).place_all(last ? channels_last(sizes) : channels_first(sizes));
  test.kind = last ? norm_kind::group : norm_kind::batch;
  test.float_parameters = true;
  test.activation = activation::relu;
  test.wants_running = false;
  norm_trial trial(test);
  const auto run = [&] {
    REQUIRE(trial.launch().ok());
    harness::synchronize(nullptr);
    const norm_tensors& t = trial.tensors();
    return std::vector{t.y.download(),     t.dx.download(),   t.dgamma.download(),
                       t.dbeta.download(), t.mean.download(), t.rstd.download()};
  };
  const auto first = run();
  int differing = 0;
  for (int repeat = 1; repeat < (emulated ? 4 : 100); ++repeat) differing += run() != first ? 1 : 0;
  CHECK(differing == 0);
}
