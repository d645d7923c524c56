// Built twice, as two shared libraries for different architectures, each with its own ENTRY_POINT.
#include <normshift/batch_norm.cuh>

#include <cmath>
#include <vector>

namespace ns = normshift;

/// 0 if a norm comes out right, and this library's own code ran it: only Hopper's has clusters.
extern "C" int ENTRY_POINT(bool has_clusters) {
  std::vector<float> values(4096);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i / 4 % 2 == 0 ? 1 : 5;
  ns::batch_norm_forward_args<float> args;
  args.x.desc = args.y.desc = ns::make_desc<ns::channels_last>({1024, 4});
  ns::workspace workspace = {nullptr, ns::workspace_bytes(args)};
  const std::size_t bytes = values.size() * sizeof(float);
  if (cudaMalloc(&args.y.data, bytes) != cudaSuccess || cudaMalloc(&workspace.data, workspace.bytes) != cudaSuccess)
    return 1;
  args.x.data = args.y.data;
  cudaMemcpy(args.y.data, values.data(), bytes, cudaMemcpyHostToDevice);
  if (!ns::batch_norm_forward<ns::channels_last>(args, workspace, nullptr).ok()) return 2;
  cudaMemcpy(values.data(), args.y.data, bytes, cudaMemcpyDeviceToHost);
  if (std::fabs(values.front() + 1) > 1e-5F || std::fabs(values.back() - 1) > 1e-5F) return 3;
  args.options.schedule = ns::schedule::cluster;
  return ns::batch_norm_forward<ns::channels_last>(args, workspace, nullptr).ok() == has_clusters ? 0 : 4;
}
