// Turns an error of the CUDA runtime into an exception.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace harness {

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

} // namespace harness
