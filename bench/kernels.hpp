// The benchmark's own kernels: random data, and the floor.
#pragma once

#include <harness/elements.hpp>

#include <cuda_runtime_api.h>

namespace bench {

/// Uniform in a range of width `spread`. Each call draws new values.
void fill_random(harness::dtype type, void* data, std::size_t count, double centre, double spread);

/// All but the first of each may be null.
struct floor_tensors {
  const void* input;
  const void* second_input;
  void* output;
  void* second_output;
  const void* third_input;
};

/// Moves whole aligned packs, so it rounds each pointer down and `bytes` up.
void launch_floor(const floor_tensors& tensors, std::size_t bytes, cudaStream_t stream);

} // namespace bench
