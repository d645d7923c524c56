// Backward's and the merge's arguments, made from forward's. The trials of the kernels' tests are made that way too.
#include "fake_arguments.hpp"

#include <normshift/detail/norm/host/validate/validate.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace {

constexpr ns::tensor_desc desc = ns::make_desc<ns::channels_last>({2, 8, 3, 5});

ns::group_norm_forward_args<float> saving_forward() {
  auto forward = fake_forward<ns::group_norm_forward_args<float>>(desc);
  forward.groups = 4;
  forward.mean = fake_pointer<float>(3);
  forward.rstd = fake_pointer<float>(4);
  return forward;
}

/// Empty if backward would run.
std::string refusal_after(const ns::group_norm_forward_args<float>& forward) {
  auto backward = ns::make_backward_args(forward);
  backward.dy = {fake_pointer<float>(5), desc};
  backward.dx = {fake_pointer<float>(6), desc};
  const ns::status result =
      ns::detail::validate(ns::detail::lower(backward), {fake_pointer<char>(9), ns::workspace_bytes(backward)});
  return result.ok() ? "" : result.message();
}

} // namespace

TEST_CASE("backward is refused if forward has not kept what it reads") {
  using Catch::Matchers::StartsWith;
  auto forward = saving_forward();
  CHECK(refusal_after(forward).empty());
  SECTION("y replaced x") {
    forward.x = {forward.y.data, desc};
    CHECK_THAT(refusal_after(forward), StartsWith("x"));
  }
  SECTION("y replaced the residual") {
    forward.residual = {forward.y.data, desc};
    forward.residual_mode = ns::residual_mode::before_activation;
    CHECK_THAT(refusal_after(forward), StartsWith("residual"));
    forward.residual_mode = ns::residual_mode::after_activation;
    CHECK(refusal_after(forward).empty());
  }
  SECTION("a skip without its sum") {
    forward.skip = {fake_pointer<float>(7), desc};
    CHECK_THAT(refusal_after(forward), StartsWith("x"));
    forward.sum = {fake_pointer<float>(8), desc};
    CHECK(refusal_after(forward).empty());
  }
}

TEST_CASE("the merge counts a statistic for each sample and group, and none for a call that is not valid") {
  auto forward = saving_forward();
  const auto statistics = [&] { return ns::make_merge_args(forward, nullptr, 2).statistics; };
  CHECK(statistics() == 8);
  forward.sample_axes = 1;
  CHECK(statistics() == 24);
  forward.sample_axes = 3;
  CHECK(statistics() == -1);
  forward.sample_axes = 0;
  forward.groups = 0;
  CHECK(statistics() == -1);
}
