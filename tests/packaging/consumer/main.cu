// Arguments are checked before a GPU is needed, so this runs anywhere.
#include <normshift/normshift.cuh>

#include <cstring>

int main() {
  NORMSHIFT_NAMESPACE::merge_moments_args<float> args;
  args.parts = -2;
  return std::strcmp(NORMSHIFT_NAMESPACE::merge_moments(args, nullptr).message(), "parts (-2) must be at least 1");
}
