#include "norm_case.hpp"

#include "chooser.hpp"

namespace support {
namespace {

void choose_sizes(norm_case& test, chooser& choose, int64_t max_elements) {
  const auto rank = choose.among<int64_t>({2, 3, 3, 4, 4, 4, 5});
  test.groups = choose.among<int64_t>({1, 2, 3, 4, 8, 8, 16, 32});
  auto width = choose.among<int64_t>({1, 1, 2, 3, 4, 8, 10, 16, 30, choose.up_to(700)});
  width = std::min(width, std::max<int64_t>(1, max_elements / test.groups / 4));
  int64_t room = max_elements / (test.groups * width);
  test.sizes = {choose.up_to(std::min<int64_t>(room, rank == 2 || choose.one_in(3) ? room : 4)), test.groups * width};
  room /= test.sizes[0];
  for (int64_t axis = 2; axis < rank; ++axis) {
    int64_t size = axis + 1 == rank && choose.one_in(2) ? choose.between(1, room) : choose.up_to(room);
    if (size >= 8 && choose.one_in(2)) size -= size % 8;
    test.sizes.push_back(size);
    room /= size;
  }
  if (choose.one_in(60)) test.sizes[static_cast<std::size_t>(choose.between(0, rank - 1))] = 0;
}

void choose_placements(norm_case& test, chooser& choose) {
  const auto family = static_cast<int>(choose.between(0, 6));
  const int64_t offset = choose.one_in(6) ? choose.between(1, 7) : 0;
  for (placement* place : {&test.x, &test.y, &test.dy, &test.dx, &test.residual}) {
    *place = choose.placement_for(test.sizes, choose.one_in(25) ? family + 1 : family);
    place->offset += offset;
  }
  test.in_place = choose.one_in(4);
  if (test.in_place || !choose.one_in(10)) return;
  // A dy that is broadcast from some axis on, or along that axis alone.
  const auto first =
      test.dy.strides.begin() + choose.between(0, std::min<int64_t>(2, static_cast<int64_t>(test.sizes.size()) - 1));
  std::fill(first, choose.one_in(3) ? first + 1 : test.dy.strides.end(), 0);
}

void choose_arguments(norm_case& test, chooser& choose) {
  const bool group = test.kind == norm_kind::group;
  for (bool* usual : {&test.gamma, &test.beta, &test.wants_statistics, &test.wants_running, &test.wants_dgamma,
                      &test.wants_dbeta, &test.wants_dresidual}) {
    *usual = !choose.one_in(5);
  }
  test.wants_y = !choose.one_in(15);
  test.wants_dx = !choose.one_in(10);
  for (bool* extra : {&test.bias, &test.scale, &test.shift}) *extra = group && choose.one_in(4);
  test.float_parameters = choose.one_in(2);
  test.accumulate = choose.one_in(4);
  test.gradient_scale = choose.among({1.0, 1.0, -0.5});
  test.momentum = choose.among({0.1, 0.1, 0.7, 1.0});
  test.epsilon = choose.among({1e-5, 1e-5, 1e-3});
  if (group && choose.one_in(5)) test.variance = ns::variance_kind::unbiased;
  if (choose.one_in(3)) test.running_variance = ns::variance_kind::population;
  if (choose.one_in(5)) test.mode = group && choose.one_in(2) ? statistics_mode::moving : statistics_mode::running;
  if (choose.one_in(3))
    test.residual_mode = choose.one_in(3) ? ns::residual_mode::after_activation : ns::residual_mode::before_activation;
  test.relu_mask = test.activation == activation::relu && test.element != dtype::bf16 && choose.one_in(2);
}

/// The moments need kernels without an activation, which the tests build for two element types.
void choose_parts(norm_case& test, chooser& choose) {
  const bool group = test.kind == norm_kind::group;
  const bool built = test.element == dtype::f16 || test.element == dtype::f32;
  if (!built || test.mode != statistics_mode::batch || (group && test.sizes.size() == 2) || !choose.one_in(4)) return;
  int64_t left = test.sizes[group ? 2 : 0];
  for (int64_t cuts = choose.between(0, 3); cuts > 0; --cuts) {
    test.parts.push_back(choose.between(0, left));
    left -= test.parts.back();
  }
  test.parts.push_back(left);
}

} // namespace

std::string describe(const norm_case& test) {
  std::ostringstream text;
  text << (test.kind == norm_kind::group ? "group" : "batch") << " norm " << name_of(test.element) << ' '
       << harness::activation_names.at(static_cast<std::size_t>(test.activation)) << ' ' << to_text(test.sizes)
       << " groups=" << test.groups << " x.strides=" << to_text(test.x.strides)
       << " mode=" << static_cast<int>(test.mode) << " residual=" << static_cast<int>(test.residual_mode)
       << " mask=" << test.relu_mask << " parts=" << to_text(test.parts) << " seed=" << test.seed;
  return text.str();
}

norm_case random_norm_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = choose.one_in(2) ? norm_kind::group : norm_kind::batch;
  test.element = choose.among({dtype::f16, dtype::bf16, dtype::f32, dtype::f64});
  test.activation = choose.one_in(4) ? activation::relu : static_cast<activation>(choose.between(0, 9));
  if (test.element == dtype::f16 && choose.one_in(3)) test.activation = activation::silu; // It has its own kernels.
  choose_sizes(test, choose, max_elements);
  choose_placements(test, choose);
  choose_arguments(test, choose);
  choose_parts(test, choose);
  test.options.schedule = choose.among({ns::schedule::automatic, ns::schedule::two_kernels, ns::schedule::block,
                                        ns::schedule::cluster, ns::schedule::grid});
  test.options.plan_variant = choose.one_in(4) ? 0 : static_cast<int>(choose.between(1, 100000));
  return test;
}

} // namespace support
