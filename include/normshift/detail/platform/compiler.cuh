// Qualifiers, and the namespace that keeps different builds of the library apart.
#pragma once

#include "types.hpp"

#if !defined(__CUDACC__)
#error "normshift's .cuh headers need a CUDA compiler; its .hpp headers do not"
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "normshift needs sm_75 or newer"
#endif

#define NORMSHIFT_DEVICE __device__ __forceinline__
#define NORMSHIFT_HOST_DEVICE __host__ __device__ __forceinline__
#define NORMSHIFT_KERNEL(resident_threads) __global__ __launch_bounds__(resident_threads, 1)
#define NORMSHIFT_GRID_CONSTANT __grid_constant__
#ifdef __CUDA_ARCH__
#define NORMSHIFT_UNROLL _Pragma("unroll")
#define NORMSHIFT_NO_UNROLL _Pragma("unroll 1")
#else
#define NORMSHIFT_UNROLL
#define NORMSHIFT_NO_UNROLL
#endif

// A host function that leads to a launch is a weak symbol. Were its name the same in two libraries that were built for
// different architectures, one would end up launching the other's kernels.
#define NORMSHIFT_JOIN_20(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, ...)                             \
  sm_##a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p##q##r##s##t
#define NORMSHIFT_JOIN(...) NORMSHIFT_JOIN_20(__VA_ARGS__, , , , , , , , , , , , , , , , , , , , )
#ifdef __CUDA_ARCH_LIST__
#define NORMSHIFT_ARCHITECTURES NORMSHIFT_JOIN(__CUDA_ARCH_LIST__)
#else
#define NORMSHIFT_ARCHITECTURES sm_unknown
#endif

#ifdef _WIN32
#define NORMSHIFT_HIDDEN
#else
#define NORMSHIFT_HIDDEN __attribute__((visibility("hidden")))
#endif
#define NORMSHIFT_BEGIN_LAUNCHERS inline namespace NORMSHIFT_ARCHITECTURES NORMSHIFT_HIDDEN {
#define NORMSHIFT_END_LAUNCHERS }
