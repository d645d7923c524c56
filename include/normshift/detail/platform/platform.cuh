// The seam between the library and CUDA. Nothing outside this folder names an intrinsic, PTX or the runtime API.
// The tests define NORMSHIFT_PLATFORM_HEADER to run the same kernels on a CPU.
#pragma once

#ifdef NORMSHIFT_PLATFORM_HEADER
#include NORMSHIFT_PLATFORM_HEADER
#else
#include "device/arithmetic.cuh"
#include "device/memory.cuh"
#include "device/threads.cuh"
#ifndef __CUDACC_RTC__
#include "host/runtime.cuh"
#endif
#endif
