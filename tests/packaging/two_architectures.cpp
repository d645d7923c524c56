// Calls both builds of one_architecture.cu in one process.
#include <cuda_runtime_api.h>

extern "C" int run_compute_80(bool has_clusters);
extern "C" int run_compute_90(bool has_clusters);

int main() {
  int major = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess || major < 9) return 77;
  return run_compute_80(false) + 10 * run_compute_90(true);
}
