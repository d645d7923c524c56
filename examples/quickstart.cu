// Group norm + SiLU, forward and backward, on a Stable Diffusion layer: 2 x 320 x 64 x 64, fp16, channels-last.
#include "support.cuh"

#include <normshift/group_norm.cuh>

namespace ns = normshift;
using example::check;
using example::device_array;

namespace {

constexpr int samples = 2, channels = 320, side = 64, groups = 32;
constexpr std::size_t pixels = std::size_t{side} * side;
constexpr std::size_t elements = pixels * samples * channels;
constexpr std::size_t statistics = std::size_t{samples} * groups;

struct exact_results {
  std::vector<double> y = std::vector<double>(elements), dx = y;
  std::vector<double> dgamma = std::vector<double>(channels), dbeta = dgamma;
};

/// The same layer in float64 on the CPU.
exact_results reference(const std::vector<__half>& x, const std::vector<__half>& dy, const std::vector<float>& gamma,
                        const std::vector<float>& beta) {
  constexpr std::size_t width = channels / groups;
  constexpr double count = width * pixels;
  exact_results exact;
  for (std::size_t group = 0; group < statistics; ++group) {
    const auto for_each_element = [&](auto visit) {
      for (std::size_t pixel = group / groups * pixels; pixel < (group / groups + 1) * pixels; ++pixel) {
        for (std::size_t c = group % groups * width; c < (group % groups + 1) * width; ++c) {
          visit(pixel * channels + c, c, double{__half2float(x[pixel * channels + c])});
        }
      }
    };
    double mean = 0, variance = 0, plain = 0, weighted = 0;
    for_each_element([&](std::size_t, std::size_t, double value) { mean += value / count; });
    for_each_element(
        [&](std::size_t, std::size_t, double value) { variance += (value - mean) * (value - mean) / count; });
    const double rstd = 1 / std::sqrt(variance + 1e-5);
    for_each_element([&](std::size_t i, std::size_t c, double value) {
      const double normalised = (value - mean) * rstd;
      const double z = normalised * gamma[c] + beta[c];
      const double sigmoid = 1 / (1 + std::exp(-z));
      const double dz = __half2float(dy[i]) * sigmoid * (1 + z * (1 - sigmoid));
      exact.y[i] = z * sigmoid;
      exact.dx[i] = dz * gamma[c];
      exact.dgamma[c] += dz * normalised;
      exact.dbeta[c] += dz;
      plain += exact.dx[i] / count;
      weighted += exact.dx[i] * normalised / count;
    });
    for_each_element([&](std::size_t i, std::size_t, double value) {
      exact.dx[i] = rstd * (exact.dx[i] - plain - weighted * (value - mean) * rstd);
    });
  }
  return exact;
}

template <class Call>
void report_speed(const char* name, int tensors, cudaStream_t stream, Call call) {
  constexpr int repeats = 200;
  cudaEvent_t start = nullptr, stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaEventRecord(start, stream));
  for (int i = 0; i < repeats; ++i) check(call());
  check(cudaEventRecord(stop, stream));
  check(cudaEventSynchronize(stop));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, stop));
  const double microseconds = 1000.0 * milliseconds / repeats;
  std::printf("%-8s %5.1f us, %4.0f GB/s (on the same buffers each time, so L2 is warm)\n", name, microseconds,
              tensors * static_cast<double>(elements * sizeof(__half)) / microseconds / 1000);
}

} // namespace

int main() {
  if (example::count_gpus() == 0) return example::skipped;
  const device_array<__half> x(example::random_values<__half>(elements, 0.5F, 2, 1)), y(elements);
  const device_array<__half> dy(example::random_values<__half>(elements, 0, 1, 2)), dx(elements);
  const device_array<float> gamma(example::random_values<float>(channels, 1, 0.2F, 3)), dgamma(channels);
  const device_array<float> beta(example::random_values<float>(channels, 0, 0.2F, 4)), dbeta(channels);
  const device_array<float> mean(statistics), rstd(statistics);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));

  const ns::tensor_desc desc = ns::make_desc<ns::channels_last>({samples, channels, side, side});

  ns::group_norm_forward_args<__half, float> forward;
  forward.x = {x.data(), desc};
  forward.y = {y.data(), desc};
  forward.groups = groups;
  forward.gamma = gamma.data();
  forward.beta = beta.data();
  forward.mean = mean.data();
  forward.rstd = rstd.data();

  auto backward = ns::make_backward_args(forward);
  backward.dy = {dy.data(), desc};
  backward.dx = {dx.data(), desc};
  backward.dgamma = dgamma.data();
  backward.dbeta = dbeta.data();

  const device_array<char> scratch(std::max(ns::workspace_bytes(forward), ns::workspace_bytes(backward)));
  const ns::workspace workspace = {scratch.data(), scratch.size()};
  const auto run_forward = [&] {
    return ns::group_norm_forward<ns::channels_last>(forward, ns::silu{}, workspace, stream);
  };
  const auto run_backward = [&] {
    return ns::group_norm_backward<ns::channels_last>(backward, ns::silu{}, workspace, stream);
  };
  check(run_forward());
  check(run_backward());
  check(cudaStreamSynchronize(stream));

  const exact_results exact = reference(x.to_host(), dy.to_host(), gamma.to_host(), beta.to_host());
  const double errors[] = {
      example::relative_error(y.to_host(), exact.y), example::relative_error(dx.to_host(), exact.dx),
      example::relative_error(dgamma.to_host(), exact.dgamma), example::relative_error(dbeta.to_host(), exact.dbeta)};
  std::printf("relative error against float64: y %.1e, dx %.1e, dgamma %.1e, dbeta %.1e\n", errors[0], errors[1],
              errors[2], errors[3]);
  std::puts("(rounding the exact result to fp16 gives 2.1e-04)");
  example::require(errors[0] < 3e-4 && errors[1] < 3e-4 && errors[2] < 1e-5 && errors[3] < 1e-5, "the result is wrong");
  report_speed("forward", 2, stream, run_forward);
  report_speed("backward", 3, stream, run_backward);
}
