// Against the stand-in for a newer runtime, whose own look-up would return a function with another argument.
#include "../runtime/fake_cuda.hpp"

#include <normshift/detail/platform/host/context.cuh>

int main() {
  normshift::detail::context_key context;
  return normshift::detail::find_context(fake_cuda::make_stream(0), 0, context) == cudaSuccess &&
                 context.handle != nullptr
             ? 0
             : 1;
}
