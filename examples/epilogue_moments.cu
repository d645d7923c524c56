// A group norm reads x twice once that is too large for the chip. If the kernel that writes x also gathers its moments,
// one read is left. Here a scale and a bias stand in for a convolution, and the rest of the kernel is its epilogue.
#include "support.cuh"

#include <normshift/group_norm.cuh>
#include <normshift/moments.cuh>

namespace ns = normshift;
using example::check;
using example::device_array;
using example::microseconds;

namespace {

constexpr int samples = 8, channels = 256, side = 256, groups = 32;
constexpr int statistics = samples * groups, parts = 16, threads = 256;
constexpr std::size_t elements = std::size_t{samples} * channels * side * side;

struct alignas(16) pack {
  __half values[8];
};

constexpr int part_packs = elements / 8 / statistics / parts;

/// In channels-first a group is one run of memory, and each block writes a part of one.
template <bool Gathers>
__global__ void write_x(const pack* __restrict__ input, pack* __restrict__ x, ns::moments<float>* local) {
  const std::size_t part = blockIdx.x, statistic = blockIdx.y;
  const std::size_t first = (statistic * parts + part) * part_packs;
  ns::moments<float> own = {}; // NOLINT(misc-const-correctness): it grows if the kernel gathers.
#pragma unroll 4
  for (std::size_t i = threadIdx.x; i < part_packs; i += threads) {
    pack result = input[first + i];
    for (__half& value : result.values) value = __float2half(2 * __half2float(value) + 1);
    x[first + i] = result;
    if constexpr (Gathers) own = ns::merge_moments(own, ns::moments_of(result.values));
  }
  if constexpr (Gathers) {
    own = ns::block_merge_moments<threads>(own);
    if (threadIdx.x == 0) local[part * statistics + statistic] = own;
  }
}

} // namespace

int main() {
  if (example::count_gpus() == 0) return example::skipped;
  const device_array<__half> input(example::random_values<__half>(elements, 0, 1, 1)), x(elements), y(elements);
  const device_array<float> mean(statistics), rstd(statistics);
  const device_array<ns::moments<float>> local(std::size_t{parts} * statistics);
  const auto run = [&](auto kernel) {
    kernel<<<dim3(parts, statistics), threads>>>(reinterpret_cast<const pack*>(input.data()),
                                                 reinterpret_cast<pack*>(x.data()), local.data());
  };

  const ns::tensor_desc desc = ns::make_desc<ns::channels_first>({samples, channels, side, side});
  ns::group_norm_forward_args<__half> args;
  args.x = {x.data(), desc};
  args.y = {y.data(), desc};
  args.groups = groups;
  args.mean = mean.data();
  args.rstd = rstd.data();
  const device_array<char> scratch(ns::workspace_bytes(args));

  const double writing_with_moments = microseconds([&] { run(write_x<true>); });
  const double finishing = microseconds([&] {
    check(ns::merge_moments(ns::make_merge_args(args, local.data(), parts), nullptr));
    check(ns::group_norm_apply<ns::channels_first>(args, ns::silu{}, nullptr));
  });
  const std::vector<__half> finished = y.to_host();

  const double writing = microseconds([&] { run(write_x<false>); });
  const double whole_norm = microseconds([&] {
    check(ns::group_norm_forward<ns::channels_first>(args, ns::silu{}, {scratch.data(), scratch.size()}, nullptr));
  });

  const double difference = example::relative_error(finished, y.to_host());
  std::printf("Writing x takes %.0f us, and the whole norm %.0f.\n", writing, whole_norm);
  std::printf("Writing x and its moments takes %.0f us, and merge and apply %.0f.\n", writing_with_moments, finishing);
  std::printf("The results differ by %.1e.\n", difference);
  example::require(difference < 1e-4, "the results do not match");
}
