// Streams and CUDA graphs that clean up after themselves.
#pragma once

#include "cuda_check.hpp"

#include <memory>
#include <type_traits>

namespace harness {

using owned_stream = std::shared_ptr<std::remove_pointer_t<cudaStream_t>>;

inline owned_stream make_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

class graph {
public:
  /// Captures all that `queue` puts on the stream, in the strictest mode.
  template <class Queue>
  graph(cudaStream_t stream, Queue queue) {
    cudaGraph_t captured = nullptr;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    try {
      queue();
    } catch (...) {
      if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream, &captured));
    cudaGraphExec_t executable = nullptr;
    const cudaError_t error = cudaGraphInstantiate(&executable, captured, 0);
    cudaGraphDestroy(captured);
    check_cuda(error);
    executable_ = {executable, cudaGraphExecDestroy};
  }

  void replay(cudaStream_t stream) const { check_cuda(cudaGraphLaunch(executable_.get(), stream)); }

private:
  std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>> executable_;
};

} // namespace harness
