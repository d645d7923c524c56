// The float64 reference's gradients, against finite differences of its forward.
#include "../support/chooser.hpp"
#include "../support/norm_reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <utility>

using namespace support;

TEST_CASE("the reference's backward is the derivative of its forward") {
  norm_case test = group_norm_case({2, 4, 3}, 2, dtype::f64);
  test.activation = static_cast<activation>(GENERATE(range(0, 10)));
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.mode = GENERATE(statistics_mode::batch, statistics_mode::running);
  test.variance = GENERATE(ns::variance_kind::population, ns::variance_kind::unbiased);
  test.residual_mode = GENERATE(ns::residual_mode::before_activation, ns::residual_mode::after_activation);

  chooser choose(7);
  norm_inputs inputs;
  for (values* tensor : {&inputs.x, &inputs.dy, &inputs.residual}) *tensor = choose.normals(24);
  for (values* matrix : {&inputs.bias, &inputs.scale, &inputs.shift}) *matrix = choose.normals(8);
  for (values* array : {&inputs.gamma, &inputs.beta, &inputs.running_mean}) *array = choose.normals(4);
  inputs.running_var = {0.5, 1, 2, 3};
  const backward_results exact = reference_backward(test, inputs, reference_forward(test, inputs));

  const auto loss_with = [&](double& input, double step) {
    const double before = std::exchange(input, input + step);
    const expected y = reference_forward(test, inputs).y;
    input = before;
    double loss = 0;
    for (std::size_t i = 0; i < y.size(); ++i) loss += y[i] * inputs.dy[i];
    return loss;
  };
  const std::pair<values*, const expected*> pairs[] = {
      {&inputs.x, &exact.dx},        {&inputs.residual, &exact.dresidual}, {&inputs.gamma, &exact.dgamma},
      {&inputs.beta, &exact.dbeta},  {&inputs.bias, &exact.dbias},         {&inputs.scale, &exact.dscale},
      {&inputs.shift, &exact.dshift}};
  double largest_gap = 0;
  for (const auto& [input, gradient] : pairs) {
    for (std::size_t i = 0; i < input->size(); ++i) {
      constexpr double step = 1e-6;
      const double slope = (loss_with((*input)[i], step) - loss_with((*input)[i], -step)) / (2 * step);
      largest_gap = std::max(largest_gap, std::fabs(slope - (*gradient)[i]) / (1 + std::fabs(slope)));
    }
  }
  CHECK(largest_gap < 1e-6);
}
