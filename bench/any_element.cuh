// Reads and writes elements of a run-time type as doubles, on the device.
#pragma once

#include <harness/elements.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

namespace bench {

using harness::dtype;

__device__ inline double load_as(dtype type, const void* data, std::int64_t index) {
  if (type == dtype::f16) return __half2float(static_cast<const __half*>(data)[index]);
  if (type == dtype::bf16) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
  return type == dtype::f32 ? static_cast<const float*>(data)[index] : static_cast<const double*>(data)[index];
}

__device__ inline void store_as(dtype type, void* data, std::int64_t index, double value) {
  if (type == dtype::f16) static_cast<__half*>(data)[index] = __double2half(value);
  if (type == dtype::bf16) static_cast<__nv_bfloat16*>(data)[index] = __double2bfloat16(value);
  if (type == dtype::f32) static_cast<float*>(data)[index] = static_cast<float>(value);
  if (type == dtype::f64) static_cast<double*>(data)[index] = value;
}

} // namespace bench
