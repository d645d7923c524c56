// Batch norm against cuDNN itself, on the same buffers.
#include "../support/norm_trial.hpp"
#include "../support/suite.hpp"

#ifdef HARNESS_HAS_CUDNN
#include <harness/cudnn_batch_norm.hpp>

#include <catch2/generators/catch_generators.hpp>

using namespace support;

namespace {

double relative_difference(const values& ours, const values& theirs) {
  double squared_gap = 0;
  double squared_norm = 1e-300;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    squared_gap += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
    squared_norm += theirs[i] * theirs[i];
  }
  return std::sqrt(squared_gap / squared_norm);
}

std::vector<values> results_of(const norm_trial& trial) {
  harness::synchronize(nullptr);
  const norm_tensors& t = trial.tensors();
  return {t.y.read(),  t.mean.read(),   t.rstd.read(),  t.running_mean.read(), t.running_var.read(),
          t.dx.read(), t.dgamma.read(), t.dbeta.read(), t.dresidual.read()};
}

} // namespace

TEST_CASE("batch norm agrees with cuDNN", "[cudnn]") {
  NEEDS_DEVICE();
  const auto [element, last, function, residual] = GENERATE(table<dtype, bool, activation, bool>({
      {dtype::f32, false, activation::identity, false},
      {dtype::f32, true, activation::relu, true},
      {dtype::f64, false, activation::relu, false},
      {dtype::f16, false, activation::identity, false},
      {dtype::f16, true, activation::relu, false},
      {dtype::f16, true, activation::relu, true},
  }));
  norm_case test = batch_norm_case({8, 32, 7, 6}, element);
  test.place_all(last ? channels_last(test.sizes) : channels_first(test.sizes));
  test.float_parameters = element != dtype::f64;
  test.activation = function;
  test.residual_mode = residual ? ns::residual_mode::before_activation : ns::residual_mode::none;
  test.mode = GENERATE(statistics_mode::batch, statistics_mode::running);
  test.wants_statistics = test.mode == statistics_mode::batch;
  INFO(describe(test));

  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  std::vector<values> ours = results_of(trial);

  trial.load(test.seed);
  const harness::cudnn_batch_norm cudnn(element, trial.tensors().x.desc(), function, residual, 1);
  if (test.mode == statistics_mode::batch) {
    REQUIRE(cudnn.forward(std::get<harness::batch_forward>(trial.forward_call().args), 0, nullptr));
    REQUIRE(cudnn.backward(std::get<harness::batch_backward>(trial.backward_call().args), trial.tensors().y.data(), 0,
                           nullptr));
  } else {
    REQUIRE(cudnn.inference(std::get<harness::batch_inference>(trial.forward_call().args), nullptr));
    ours.resize(5); // cuDNN has no backward for inference.
  }
  const std::vector<values> theirs = results_of(trial);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const bool rounded = element == dtype::f16 && (i == 0 || i == 5 || i == 8);
    CAPTURE(i);
    CHECK(relative_difference(ours[i], theirs[i]) < (rounded ? 1e-3 : (element == dtype::f64 ? 1e-11 : 1e-5)));
  }
}

#else

TEST_CASE("batch norm agrees with cuDNN", "[cudnn]") { SKIP("cuDNN is not installed"); }

#endif
