// The library's version, and the namespace that carries it.
#pragma once

#define NORMSHIFT_VERSION_MAJOR 0
#define NORMSHIFT_VERSION_MINOR 3
#define NORMSHIFT_VERSION_PATCH 0

/// Define this before the first include to rename the namespace of a vendored copy.
#ifndef NORMSHIFT_NAMESPACE
#define NORMSHIFT_NAMESPACE normshift
#endif

// The inline namespace keeps two releases apart when both end up in one program.
#define NORMSHIFT_BEGIN_NAMESPACE                                                                                      \
  namespace NORMSHIFT_NAMESPACE {                                                                                      \
  inline namespace v0_3_0 {
#define NORMSHIFT_END_NAMESPACE                                                                                        \
  }                                                                                                                    \
  }
