// Values that have broken other libraries, and results that are known exactly.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;

TEST_CASE("a mean far above the deviation keeps its variance") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(group_norm_case({1, 16, 4096}, 2));
  test.make_x = [](int64_t, double normal) { return 100 + 0.01 * normal; };
  for (const double rstd : run(test).tensors().rstd.read()) CHECK(std::fabs(1 / (rstd * rstd) - 1e-5 - 1e-4) < 3e-6);
}

TEST_CASE("an outlier in the first element costs no accuracy") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(group_norm_case({1, 8, harness::device_is_emulated() ? 1 << 13 : 1 << 17}, 1));
  test.make_x = [](int64_t index, double normal) { return index == 0 ? 1e4 : normal; };
  run(test);
}

TEST_CASE("a statistic may have more than 2^24 elements", "[large]") {
  NEEDS_DEVICE();
  if (harness::device_is_emulated()) SKIP("too large for the CPU");
  const shape sizes = {1, 8, 2100, 2100};
  norm_case test = group_norm_case(sizes, 2).place_all(GENERATE_COPY(channels_first(sizes), channels_last(sizes)));
  test.make_x = [](int64_t, double normal) { return std::erfc(normal / std::sqrt(2.0)) / 2; }; // Uniform.
  run(test);
}

TEST_CASE("constant input gives exactly beta") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(group_norm_case({3, 24, 37, 3}, 4).with_x({GENERATE(0.05, 1e10)}));
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.gamma = test.beta = true;
  const norm_trial trial = run(test);
  values betas;
  for (const double beta : trial.inputs().beta) betas.insert(betas.end(), static_cast<std::size_t>(test.plane()), beta);
  CHECK(largest_gap(trial.tensors().y.read(), betas) == 0);
}

TEST_CASE("squares that overflow 16 bits") {
  NEEDS_DEVICE();
  const norm_trial trial = run(on_each_walker(group_norm_case({1, 8, 64}, 1, dtype::f16).with_x({512, -512})));
  CHECK(largest_gap(trial.tensors().y.read(), {1, -1}) == 0);
}

TEST_CASE("a mean that the element type cannot hold") {
  NEEDS_DEVICE();
  const norm_trial trial = run(on_each_walker(group_norm_case({1, 8, 64}, 1, dtype::bf16).with_x({256, 258})));
  CHECK(largest_gap(trial.tensors().mean.read(), {257}) < 1e-4);
  CHECK(largest_gap(trial.tensors().y.read(), {-1, 1}) == 0);
}

TEST_CASE("epsilon is not narrowed to 16 bits") {
  NEEDS_DEVICE();
  norm_case test = on_each_walker(group_norm_case({1, 8, 64}, 2, dtype::f16).with_x({3}));
  test.epsilon = 1e-8;
  const norm_trial trial = run(test);
  CHECK(largest_gap(trial.tensors().y.read(), {0}) == 0);
  CHECK(largest_gap(trial.tensors().rstd.read(), {1e4}) < 1e-2);
}

TEST_CASE("gradients are not summed in 16 bits") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({4096, 4, 1}, 1, dtype::f16);
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.make_dy = [](int64_t, double) { return 1; };
  CHECK(run(test).tensors().dbeta.read() == values(4, 4096));
}

TEST_CASE("the variance is the population's unless asked otherwise") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1, 2}, 1).with_x({1, 3});
  CHECK(largest_gap(run(test).tensors().y.read(), {-0.999995, 0.999995}) < 1e-6);
  test.variance = ns::variance_kind::unbiased;
  CHECK(largest_gap(run(test).tensors().y.read(), {-0.707105, 0.707105}) < 1e-6);
}

TEST_CASE("one group spans all channels") {
  NEEDS_DEVICE();
  const norm_trial trial = run(group_norm_case({1, 2, 1, 2}, 1).with_x({0, 0, 2, 2}));
  CHECK(largest_gap(trial.tensors().y.read(), {-0.999995, -0.999995, 0.999995, 0.999995}) < 1e-6);
}

TEST_CASE("a statistic of one element gives beta, a variance of 0 and no gradient") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({1, 6});
  test.momentum = 1;
  const norm_trial trial = run(test);
  CHECK(trial.tensors().y.read() == trial.inputs().beta);
  CHECK(trial.tensors().running_var.read() == values(6, 0));
  CHECK(trial.tensors().dx.read() == values(6, 0));
}

TEST_CASE("running statistics take momentum as the weight of the new batch") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({2, 1}).with_x({1, 3});
  const auto [kind, variance] = GENERATE(
      table<ns::variance_kind, double>({{ns::variance_kind::unbiased, 2}, {ns::variance_kind::population, 1}}));
  test.running_variance = kind;
  const norm_trial trial = run(test);
  CHECK(largest_gap(trial.tensors().running_mean.read(), {0.9 * trial.inputs().running_mean[0] + 0.2}) < 1e-6);
  CHECK(largest_gap(trial.tensors().running_var.read(), {0.9 * trial.inputs().running_var[0] + 0.1 * variance}) < 1e-6);
}

TEST_CASE("momentum outside 0 to 1 gives the formula's value") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({2, 1}).with_x({1, 3});
  const double momentum = test.momentum = GENERATE(1.2, -1.0);
  const norm_trial trial = run_unchecked(test);
  const auto moved = [&](const values& before) { return values{(1 - momentum) * before[0] + momentum * 2}; };
  CHECK(largest_gap(trial.tensors().running_mean.read(), moved(trial.inputs().running_mean)) < 2e-6);
  CHECK(largest_gap(trial.tensors().running_var.read(), moved(trial.inputs().running_var)) < 2e-6);
}

TEST_CASE("the backward of inference holds the statistics still") {
  NEEDS_DEVICE();
  norm_case test = batch_norm_case({1, 1, 2}).with_x({1});
  test.mode = statistics_mode::running;
  const norm_trial trial(test);
  const norm_tensors& t = trial.tensors();
  t.running_mean.write({0});
  t.running_var.write({1});
  REQUIRE(invoke(trial.forward_call()).ok());
  harness::synchronize(nullptr);
  t.given_mean.write(t.mean.read());
  t.given_rstd.write(t.rstd.read());
  t.dy.write(values(2, 2 * t.y.read()[0]));
  REQUIRE(invoke(trial.backward_call()).ok());
  harness::synchronize(nullptr);
  CHECK(largest_gap(t.dx.read(), {1.99998}) < 1e-6);
}

TEST_CASE("NaN or Inf spoils its own statistic only, and ReLU passes it on") {
  NEEDS_DEVICE();
  const double bad = GENERATE(std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity());
  // The bad element ends a plane that shares its last pack with the next one.
  norm_case test = on_each_walker(group_norm_case({2, 8, 7, 7}, 8, dtype::f16));
  test.kind = GENERATE(norm_kind::group, norm_kind::batch);
  test.activation = activation::relu;
  test.make_x = [bad](int64_t index, double normal) { return index == 3 * 49 - 1 ? bad : normal; };
  norm_trial trial(test);
  REQUIRE(trial.launch().ok());
  harness::synchronize(nullptr);
  for (const values& result : {trial.tensors().y.read(), trial.tensors().dx.read()}) {
    int wrong = 0;
    for (std::size_t i = 0; i < result.size(); ++i) {
      const bool spoilt = i / 49 == 2 || (test.kind == norm_kind::batch && i / 49 == 10);
      wrong += std::isnan(result[i]) != spoilt ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a 16-bit SiLU keeps its accuracy where all of z is far from 0") {
  NEEDS_DEVICE();
  norm_case test = in_either_layout(group_norm_case({2, 32, 24, 24}, 2, dtype::f16));
  test.activation = activation::silu;
  test.float_parameters = true;
  const double centre = GENERATE(-2.0, -4.5, -6.5, -7.0, -8.5, -10.0, 6.0, 15.0, 3e4);
  test.make_gamma = [](int64_t, double) { return 0.2; };
  test.make_beta = [=](int64_t, double) { return centre; };
  test.make_dy = [](int64_t, double normal) { return 1000 * normal; };
  CHECK_CLEAN(check(test));
}

TEST_CASE("activations stay finite far from 0") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1, 8, 64}, 1);
  test.make_gamma = [](int64_t index, double) { return std::pow(10.0, static_cast<double>(index)); };
  test.activation = GENERATE(activation::silu, activation::gelu, activation::gelu_tanh, activation::mish);
  run(test);
}
