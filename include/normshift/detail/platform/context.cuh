// Which context a stream belongs to, and how many SMs that has: a green context has only a part of its device.
// The driver's functions are looked up through the runtime, so that users need not link the driver.
#pragma once

#include "compiler.cuh"

#include <cuda.h>
#include <cuda_runtime_api.h>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct context_key {
  CUcontext handle = nullptr; ///< Null if the driver would not say.
  unsigned long long id = 0;  ///< A handle can be used again after its context is destroyed. An id cannot.

  bool operator==(const context_key& other) const { return handle == other.handle && id == other.id; }
};

NORMSHIFT_BEGIN_LAUNCHERS

/// Null if the driver is too old.
template <class Function>
Function* driver_function(const char* name, [[maybe_unused]] unsigned version) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
#if CUDART_VERSION >= 12050
  const cudaError_t error = cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault, &found);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, &found);
#endif
  return error == cudaSuccess && found == cudaDriverEntryPointSuccess ? reinterpret_cast<Function*>(function) : nullptr;
}

inline cudaError_t find_context(cudaStream_t stream, context_key& context) {
  static const auto context_of = driver_function<CUresult(CUstream, CUcontext*)>("cuStreamGetCtx", 12000);
  static const auto id_of = driver_function<CUresult(CUcontext, unsigned long long*)>("cuCtxGetId", 12000);
  if (context_of == nullptr || id_of == nullptr) return cudaSuccess;
  if (context_of(stream, &context.handle) != CUDA_SUCCESS || context.handle == nullptr) {
    // A thread that has made no CUDA call yet has no current context.
    int device = 0;
    cudaError_t error = cudaGetDevice(&device);
    if (error == cudaSuccess) error = cudaSetDevice(device);
    if (error != cudaSuccess || context_of(stream, &context.handle) != CUDA_SUCCESS) {
      context = {};
      return error;
    }
  }
  if (id_of(context.handle, &context.id) != CUDA_SUCCESS) context.id = 0;
  return cudaSuccess;
}

/// 0 if unknown.
inline int context_sms([[maybe_unused]] const context_key& context) {
#if CUDA_VERSION >= 12040
  static const auto resource_of =
      driver_function<CUresult(CUcontext, CUdevResource*, CUdevResourceType)>("cuCtxGetDevResource", 12040);
  CUdevResource resource = {};
  if (resource_of != nullptr && context.handle != nullptr &&
      resource_of(context.handle, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    return static_cast<int>(resource.sm.smCount);
  }
#endif
  return 0;
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
