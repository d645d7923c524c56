// Checks the gated norm against a plain norm with the gate applied on the host. Then times it beside the built-in
// residual with SiLU, which moves as many tensors.
#include "gated_norm.cuh"
#include "support.cuh"

using example::check;
using example::device_array;

namespace {

constexpr std::int64_t samples = 16, channels = 512, side = 64, groups = 32;
constexpr std::size_t elements = samples * channels * side * side;

using halves = std::vector<__half>;
using residual_tag = ns::only<ns::channels_last, ns::stages::residual>;

/// Of `function(index)` for each element.
template <class Function>
halves on_host(Function function) {
  halves values(elements);
  for (std::size_t i = 0; i < elements; ++i) values[i] = static_cast<__half>(function(i));
  return values;
}

} // namespace

int main() {
  if (example::count_gpus() == 0) return example::skipped;
  const halves gates = example::random_values<__half>(elements, 0, 1, 1);
  const halves dys = example::random_values<__half>(elements, 0, 1, 2);
  const device_array<__half> x(example::random_values<__half>(elements, 1, 2, 3)), gate(gates), dy(dys);
  const device_array<__half> y(elements), dx(elements), dgate(elements);
  const device_array<float> mean(samples * groups), rstd(samples * groups);

  const ns::tensor_desc desc = ns::make_desc<ns::channels_last>({samples, channels, side, side});
  ns::group_norm_forward_args<__half> forward;
  forward.x = {x.data(), desc};
  forward.y = {y.data(), desc};
  forward.groups = groups;
  forward.mean = mean.data();
  forward.rstd = rstd.data();
  auto backward = ns::make_backward_args(forward);
  backward.dx = {dx.data(), desc};
  const device_array<char> scratch(ns::workspace_bytes(backward));
  const ns::workspace workspace = {scratch.data(), scratch.size()};

  const auto sigmoid = [&](std::size_t i) { return 1 / (1 + std::exp(-static_cast<float>(gates[i]))); };
  const auto silu = [&](std::size_t i) { return static_cast<float>(gates[i]) * sigmoid(i); };
  const device_array<__half> dnorm(on_host([&](std::size_t i) { return static_cast<float>(dys[i]) * silu(i); }));
  backward.dy = {dnorm.data(), desc};
  check(ns::group_norm_forward<gated_tag>(forward, workspace, nullptr));
  check(ns::group_norm_backward<gated_tag>(backward, workspace, nullptr));
  const halves norm = y.to_host();
  const halves plain_dx = dx.to_host();

  backward.dy = {dy.data(), desc};
  const double gated_us[] = {
      example::microseconds([&] { check(gated_forward(forward, {gate.data(), desc}, workspace, nullptr)); }),
      example::microseconds(
          [&] { check(gated_backward(backward, {gate.data(), desc}, {dgate.data(), desc}, workspace, nullptr)); })};
  const double errors[] = {
      example::relative_error(y.to_host(),
                              on_host([&](std::size_t i) { return static_cast<float>(norm[i]) * silu(i); })),
      example::relative_error(dx.to_host(), plain_dx),
      example::relative_error(dgate.to_host(), on_host([&](std::size_t i) {
                                const float slope = sigmoid(i) + silu(i) * (1 - sigmoid(i));
                                return static_cast<float>(dys[i]) * static_cast<float>(norm[i]) * slope;
                              }))};

  forward.residual = backward.residual = {gate.data(), desc};
  forward.residual_mode = backward.residual_mode = ns::residual_mode::before_activation;
  backward.dresidual = {dgate.data(), desc};
  const double residual_us[] = {
      example::microseconds(
          [&] { check(ns::group_norm_forward<residual_tag>(forward, ns::silu{}, workspace, nullptr)); }),
      example::microseconds(
          [&] { check(ns::group_norm_backward<residual_tag>(backward, ns::silu{}, workspace, nullptr)); })};

  std::printf("With the gate, forward takes %.1f us and backward %.1f.\n", gated_us[0], gated_us[1]);
  std::printf("With a residual they take %.1f and %.1f.\n", residual_us[0], residual_us[1]);
  std::printf("y, dx and dgate differ by %.1e, %.1e and %.1e.\n", errors[0], errors[1], errors[2]);
  for (const double error : errors) example::require(error < 1e-3, "the results do not match");
}
