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

__global__ void floor_kernel(const uint4* __restrict__ input, const uint4* __restrict__ second_input,
                             uint4* __restrict__ output, uint4* __restrict__ second_output, std::size_t packs) {
  const std::size_t i = std::size_t{blockIdx.x} * threads + threadIdx.x;
  if (i >= packs) return;
  uint4 pack = input[i];
  if (second_input != nullptr) {
    const uint4 other = second_input[i];
    pack = {pack.x ^ other.x, pack.y ^ other.y, pack.z ^ other.z, pack.w ^ other.w};
  }
  output[i] = pack;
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
  floor_kernel<<<static_cast<unsigned>((packs + threads - 1) / threads), threads, 0, stream>>>(
      whole_packs(tensors.input), whole_packs(tensors.second_input), whole_packs(tensors.output),
      whole_packs(tensors.second_output), packs);
}

} // namespace bench
