// The seam between the library and CUDA. Nothing outside this folder names an intrinsic, PTX, CUB or the runtime API.
// The tests define NORMSHIFT_PLATFORM_HEADER to run the same kernels on a CPU.
#pragma once

#ifdef NORMSHIFT_PLATFORM_HEADER
#include NORMSHIFT_PLATFORM_HEADER
#else
#include "arithmetic.cuh"
#include "memory.cuh"
#include "runtime.cuh"
#include "threads.cuh"
#endif
