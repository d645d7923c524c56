#include "kernels.hpp"

#include "any_element.cuh"

namespace bench {
namespace {

constexpr unsigned threads = 256;

__global__ void fill_kernel(dtype type, void* data, std::size_t count, double centre, double spread,
                            std::uint64_t seed) {
  for (std::size_t i = std::size_t{blockIdx.x} * threads + threadIdx.x; i < count;
       i += std::size_t{gridDim.x} * threads) {
    std::uint64_t bits = i + (seed << 40);
    for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 31)) * 0x9e3779b97f4a7c15U;
    store_as(type, data, static_cast<std::int64_t>(i),
             centre + spread * (static_cast<double>(bits >> 11) * 0x1p-53 - 0.5));
  }
}

/// Whether there is a third input is known when it is compiled, so that the others are not slowed by a test for it.
template <bool Third>
__global__ void floor_kernel(const uint4* __restrict__ input, const uint4* __restrict__ second_input,
                             uint4* __restrict__ output, uint4* __restrict__ second_output, std::size_t packs,
                             const uint4* __restrict__ third_input) {
  const std::size_t i = std::size_t{blockIdx.x} * threads + threadIdx.x;
  if (i >= packs) return;
  const auto mix = [](uint4 a, uint4 b) { return uint4{a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w}; };
  uint4 pack = input[i];
  const uint4 third = Third ? third_input[i] : uint4{};
  if (second_input != nullptr) pack = mix(pack, second_input[i]);
  output[i] = pack = mix(pack, third);
  if (second_output != nullptr) second_output[i] = pack;
}

uint4* whole_packs(const void* data) {
  char* const bytes = const_cast<char*>(static_cast<const char*>(data));
  return reinterpret_cast<uint4*>(bytes - reinterpret_cast<std::uintptr_t>(data) % sizeof(uint4));
}

} // namespace

void fill_random(dtype type, void* data, std::size_t count, double centre, double spread) {
  static std::uint64_t seed = 0;
  fill_kernel<<<4096, threads>>>(type, data, count, centre, spread, ++seed);
}

void launch_floor(const floor_tensors& tensors, std::size_t bytes, cudaStream_t stream) {
  const std::size_t packs = (bytes + sizeof(uint4) - 1) / sizeof(uint4);
  const auto kernel = tensors.third_input != nullptr ? floor_kernel<true> : floor_kernel<false>;
  kernel<<<static_cast<unsigned>((packs + threads - 1) / threads), threads, 0, stream>>>(
      whole_packs(tensors.input), whole_packs(tensors.second_input), whole_packs(tensors.output),
      whole_packs(tensors.second_output), packs, whole_packs(tensors.third_input));
}

} // namespace bench
