// cuDNN's batch norm behind the harness's calls, for the test that compares results and the benchmark that times it.
#pragma once

#include "calls.hpp"
#include "device.hpp"

#include <cudnn.h>

namespace harness {

/// Takes its fastest route: the fused persistent kernels for fp16 channels-last, and separate calls for the rest.
/// The activation may be the identity, ReLU or SiLU, and a residual joins before it.
class cudnn_batch_norm {
public:
  /// `sets` is how many forward calls may each be waiting for their backward.
  cudnn_batch_norm(dtype element, const ns::tensor_desc& packed, activation function, bool residual, std::size_t sets);

  // These return false if cuDNN has no kernel for the call.
  [[nodiscard]] bool forward(const batch_forward& args, std::size_t set, cudaStream_t stream) const;
  [[nodiscard]] bool inference(const batch_inference& args, cudaStream_t stream) const;
  /// `y` is what forward wrote.
  [[nodiscard]] bool backward(const batch_backward& args, const void* y, std::size_t set, cudaStream_t stream) const;

private:
  template <class Handle>
  using owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

  [[nodiscard]] bool add_and_activate(const void* residual, void* z, void* y) const;
  [[nodiscard]] void* unactivated(void* y, std::size_t set) const;
  [[nodiscard]] const void* scalar(int value) const;

  bool is_double_;
  bool activates_;
  bool keeps_z_;
  bool residual_;
  bool fused_;
  cudnnBatchNormMode_t mode_;
  cudnnBatchNormOps_t ops_ = CUDNN_BATCHNORM_OPS_BN;
  owned<cudnnTensorDescriptor_t> tensor_, channels_;
  owned<cudnnActivationDescriptor_t> activation_;
  std::size_t tensor_bytes_ = 0, workspace_bytes_ = 0, reserve_bytes_ = 0;
  device_memory workspace_, reserves_, z_, dz_;
};

} // namespace harness
