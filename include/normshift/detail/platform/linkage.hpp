// The namespace that keeps different builds of the library apart.
//
// A host function that leads to a launch is a weak symbol. Were its name the same in two libraries that were built for
// different architectures, one would end up launching the other's kernels.
#pragma once

// MSVC's traditional preprocessor hands a list on as one argument. Putting the macro's name in front of a list that is
// already expanded makes every preprocessor split it.
#define NORMSHIFT_CALL(macro, arguments) macro arguments
#define NORMSHIFT_JOIN(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, ...)                                \
  sm_##a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p##q##r##s##t
#ifdef __CUDA_ARCH_LIST__
#define NORMSHIFT_ARCHITECTURES                                                                                        \
  NORMSHIFT_CALL(NORMSHIFT_JOIN, (__CUDA_ARCH_LIST__, , , , , , , , , , , , , , , , , , , , ))
#else
#define NORMSHIFT_ARCHITECTURES sm_unknown
#endif

#if defined(_WIN32) || defined(__CUDACC_RTC__)
#define NORMSHIFT_HIDDEN
#else
#define NORMSHIFT_HIDDEN __attribute__((visibility("hidden")))
#endif
#define NORMSHIFT_BEGIN_LAUNCHERS inline namespace NORMSHIFT_ARCHITECTURES NORMSHIFT_HIDDEN {
#define NORMSHIFT_END_LAUNCHERS }
