#include "cudnn_peer.hpp"

#ifdef HARNESS_HAS_CUDNN
#include <harness/cudnn_batch_norm.hpp>
#endif

#include <cmath>

namespace bench {

#ifdef HARNESS_HAS_CUDNN

double time_cudnn(const fixture& workbench, bool backward, int replays) {
  using harness::activation;
  const workload& job = workbench.job();
  const bool known = job.activation == activation::identity || job.activation == activation::relu ||
                     job.activation == activation::silu;
  if (!job.is_batch_norm() || !job.is_ordinary() || !known) return std::nan("");

  const std::vector<buffers>& sets = workbench.sets();
  const harness::cudnn_batch_norm cudnn(job.element, job.x.desc, job.activation, job.residual, sets.size());
  const launcher run_forward = [&](std::size_t set, cudaStream_t stream) {
    const harness::norm_call call = make_norm_call(job, sets[set], false);
    if (const auto* args = std::get_if<harness::batch_inference>(&call.args)) return cudnn.inference(*args, stream);
    return cudnn.forward(std::get<harness::batch_forward>(call.args), set, stream);
  };
  const launcher run_backward = [&](std::size_t set, cudaStream_t stream) {
    return cudnn.backward(std::get<harness::batch_backward>(make_norm_call(job, sets[set], true).args), sets[set].y,
                          set, stream);
  };

  // cuDNN loads its kernels at their first use, which a capture would not allow.
  bool works = true;
  for (std::size_t set = 0; works && set < sets.size(); ++set) works = run_forward(set, nullptr);
  works = works && (!backward || run_backward(0, nullptr));
  harness::synchronize(nullptr);
  return works ? workbench.time(backward ? run_backward : run_forward, replays) : std::nan("");
}

#else

double time_cudnn(const fixture& /*workbench*/, bool /*backward*/, int /*replays*/) { return std::nan(""); }

#endif

} // namespace bench
