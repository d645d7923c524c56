// Sizes and strides that have broken other libraries.
#include "../support/norm_trial.hpp"
#include "../support/suite.hpp"
#include "../support/variants.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace support;

namespace {

void check_in_both_layouts(norm_case test) {
  CHECK_CLEAN(check(test.place_all(channels_first(test.sizes))));
  CHECK_CLEAN(check(test.place_all(channels_last(test.sizes))));
}

void check_tuned(const norm_case& test) {
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  CHECK(trial.forward_plan.tuned);
  CHECK(trial.backward_plan.tuned);
  CHECK_CLEAN(trial.verify());
}

} // namespace

TEST_CASE("norm offsets may pass 2^31 and 2^32", "[huge]") {
  NEEDS_DEVICE();
  if (harness::device_free_bytes() < std::size_t{40} << 30) SKIP("needs 40 GiB of device memory");
  const int64_t far = (int64_t{1} << 31) + 64;
  norm_case test = either_norm({3, 8, 8}, 2, dtype::f16);
  const shape strides = GENERATE_COPY(shape{far, 8, 1}, shape{far, 1, 8}, shape{far + 1, 8, 1}, shape{64, far / 3, 1},
                                      shape{8, 1, far / 3 / 8 * 8});
  test.x.strides = test.dx.strides = strides;
  test.y = test.dy = strides[1] == 1 ? channels_last(test.sizes) : channels_first(test.sizes);
  CHECK_CLEAN(check(test));
}

TEST_CASE("an extent may pass 65,535") {
  NEEDS_DEVICE();
  CHECK_CLEAN(check(batch_norm_case(GENERATE(shape{65536, 1, 1, 1}, shape{131072, 1}, shape{2, 65536}))));
}

TEST_CASE("a large batch of small planes", "[large]") {
  NEEDS_DEVICE();
  const shape sizes = {harness::device_is_emulated() ? 8 : 1024, 512, 8, 8};
  CHECK_CLEAN(check(
      group_norm_case(sizes, 32, dtype::f16).place_all(GENERATE_COPY(channels_first(sizes), channels_last(sizes)))));
}

TEST_CASE("x and dy may have different layouts") {
  NEEDS_DEVICE();
  norm_case test = either_norm({3, 16, 6, 8}, 4);
  const placement last = channels_last(test.sizes);
  SECTION("dy is channels-last") { test.dy = last; }
  SECTION("x is channels-last") { test.x = last; }
  SECTION("dy is one value") {
    test.dy.strides = {0, 0, 0, 0};
    test.activation = activation::silu;
  }
  CHECK_CLEAN(check(test));
}

TEST_CASE("a broadcast dy keeps its values where none of its elements is on a kink") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({3, 2, 3}).with_x({-1, 0, 1});
  test.activation = activation::relu;
  test.dy.strides = {0, 3, 1};
  norm_trial trial(test);
  const values& dy = trial.inputs().dy;
  CHECK(std::count(dy.begin(), dy.end(), 0.0) == 6);
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
}

TEST_CASE("the stride of an axis of size 1 does not matter") {
  NEEDS_DEVICE();
  check_tuned(either_norm({harness::device_is_emulated() ? 64 : 2048, 384, 1, 1}, 32).place_all({{384, 1, 786432, 1}}));
}

TEST_CASE("(N, C) and per-activation batch norm take a tuned path") {
  NEEDS_DEVICE();
  check_tuned(batch_norm_case(GENERATE(shape{100, 64}, shape{32, int64_t{8} * 5 * 5}), dtype::f16));
}

TEST_CASE("7x7 and 14x14 planes take a tuned path") {
  NEEDS_DEVICE();
  const int64_t side = GENERATE(7, 14);
  check_tuned(either_norm({9, 16, side, side}, 4, dtype::f16));
}

TEST_CASE("crops in channels-last, odd planes and a common misalignment take a tuned path") {
  NEEDS_DEVICE();
  norm_case test = either_norm({3, 8, 5, 27, 27}, 1, dtype::f16);
  SECTION("a crop") { test.place_all(channels_last(test.sizes)).x = channels_last(test.sizes, {0, 0, 2, 2, 2}); }
  SECTION("samples that end inside a pack") { test.sizes[1] = 5; }
  SECTION("every pointer three elements off") { test.place_all({{}, 3}); }
  check_tuned(test);
}

TEST_CASE("a crop whose rows are too short for a line") {
  NEEDS_DEVICE();
  const shape sizes = GENERATE(shape{21, 4, 30, 3}, shape{13, 2, 15, 4, 2});
  norm_case test = either_norm(sizes, 2, dtype::f16);
  test.x = test.dx = channels_first(sizes, shape(sizes.size(), 2));
  test.options.plan_variant = GENERATE(1, 9);
  CHECK_CLEAN(check(test));
}

TEST_CASE("a broadcast dy takes a tuned path", "[schedules]") {
  NEEDS_DEVICE();
  norm_case test = either_norm({3, 16, 36, 40}, 1, dtype::f16);
  test.activation = activation::silu;
  const auto [last, strides] = GENERATE(table<bool, shape>({{false, {0, 0, 0, 0}},
                                                            {false, {16, 1, 0, 0}},
                                                            {true, {0, 0, 0, 0}},
                                                            {true, {1, 0, 0, 0}},
                                                            {true, {16, 1, 0, 0}}}));
  if (last && strides[0] == 1 && test.kind == norm_kind::batch) test.sizes[0] = 1;
  test.place_all(last ? channels_last(test.sizes) : channels_first(test.sizes)).dy.strides = strides;
  check_tuned(test);
}

TEST_CASE("views leave the bytes around them alone") {
  NEEDS_DEVICE();
  norm_case test = either_norm({2, 16, 6, 16}, 4, dtype::f16);
  const shape padding =
      GENERATE(shape{0, 8, 0, 0}, shape{0, 3, 0, 0}, shape{0, 0, 2, 8}, shape{0, 0, 1, 1}, shape{0, 0, 0, 0});
  for (placement place : {channels_first(test.sizes, padding), channels_last(test.sizes, padding)}) {
    place.offset = padding == shape{0, 0, 0, 0} ? 1 : 0;
    CHECK_CLEAN(check(test.place_all(place)));
  }
}

TEST_CASE("awkward channel counts and planes") {
  NEEDS_DEVICE();
  const auto [sizes, groups] = GENERATE(table<shape, int64_t>({{{2, 65, 4, 4}, 5},
                                                               {{1, 48, 32, 32}, 16},
                                                               {{1, 12, 5, 7}, 3},
                                                               {{2, 8, 37, 41}, 8},
                                                               {{2, 8, 3, 4, 5}, 1},
                                                               {{2, 5000}, 1}}));
  check_in_both_layouts(either_norm(sizes, groups, dtype::f16));
}

TEST_CASE("an empty tensor succeeds, leaves running statistics alone and has zero gradients") {
  NEEDS_DEVICE();
  norm_trial trial(either_norm(GENERATE(shape{0, 5, 9}, shape{2, 5, 0}), 5));
  REQUIRE(trial.launch().ok());
  CHECK_CLEAN(trial.verify());
  CHECK(trial.tensors().running_mean.read() == trial.inputs().running_mean);
  CHECK(trial.tensors().running_var.read() == trial.inputs().running_var);
  CHECK(trial.tensors().dgamma.read() == values(5, 0));
  CHECK(trial.tensors().dbeta.read() == values(5, 0));
}

TEST_CASE("a bias does not move the mean of an empty group") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 6, 0}, 2);
  test.bias = test.scale = true;
  CHECK_CLEAN(check(test));
}

TEST_CASE("every output and parameter is optional") {
  NEEDS_DEVICE();
  norm_case test = either_norm({2, 8, 24}, 2);
  test.activation = activation::silu;
  for (unsigned subset = 0; subset < 32; ++subset) {
    unsigned bit = 0;
    for (bool* present : {&test.wants_dx, &test.wants_dgamma, &test.wants_dbeta, &test.gamma, &test.beta}) {
      *present = (subset >> bit++ & 1U) != 0;
    }
    test.wants_y = test.wants_dx;
    test.wants_statistics = test.wants_dgamma;
    CHECK_CLEAN(check(test));
  }
}

TEST_CASE("every activation works with every element type") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 16, 40}, 2, GENERATE(dtype::f16, dtype::bf16, dtype::f32, dtype::f64));
  test.make_gamma = [](int64_t, double normal) { return 3 * normal; };
  for (std::size_t kind = 0; kind < harness::activation_names.size(); ++kind) {
    test.activation = static_cast<activation>(kind);
    test.float_parameters = kind % 2 == 0;
    check_in_both_layouts(test);
  }
}
