// All of the standard library that device code may use. NVRTC has none, so there libcu++ stands in for it.
#pragma once

#include "../version.hpp"

#ifdef __CUDACC_RTC__
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#include <cuda/std/initializer_list>
#include <cuda/std/limits>
#include <cuda/std/type_traits>

// libcu++'s offsetof is no constant expression there.
#define NORMSHIFT_OFFSETOF(type, member) __INTADDR__(&static_cast<type*>(nullptr)->member)

NORMSHIFT_BEGIN_NAMESPACE
namespace std = ::cuda::std;
NORMSHIFT_END_NAMESPACE
#else
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>

#define NORMSHIFT_OFFSETOF offsetof
#endif
