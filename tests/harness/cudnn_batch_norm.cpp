#include "cudnn_batch_norm.hpp"

#include <algorithm>
#include <stdexcept>

// cuDNN 9 deprecates these calls, and they are what frameworks still use.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace harness {
namespace {

bool supported(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return true;
  if (status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000 || status == CUDNN_STATUS_BAD_PARAM) return false;
  throw std::runtime_error(cudnnGetErrorString(status));
}

void require(cudnnStatus_t status) {
  if (!supported(status)) throw std::runtime_error(cudnnGetErrorString(status));
}

cudnnHandle_t handle() {
  static auto* const shared = [] {
    cudnnHandle_t created = nullptr;
    require(cudnnCreate(&created));
    return created;
  }();
  return shared;
}

template <class Struct>
std::shared_ptr<Struct> create(cudnnStatus_t (*make)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* created = nullptr;
  require(make(&created));
  return {created, destroy};
}

} // namespace

cudnn_batch_norm::cudnn_batch_norm(dtype element, const ns::tensor_desc& packed, activation function, bool residual,
                                   std::size_t sets)
    : is_double_(element == dtype::f64), activates_(function != activation::identity),
      keeps_z_(function == activation::silu), residual_(residual),
      fused_(element == dtype::f16 && packed.strides[1] == 1 && packed.sizes[1] % 4 == 0 &&
             function == activation::relu),
      mode_(packed.strides[1] == 1 ? CUDNN_BATCHNORM_SPATIAL_PERSISTENT : CUDNN_BATCHNORM_SPATIAL),
      tensor_(create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)),
      channels_(create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)),
      activation_(create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor)) {
  constexpr std::array<cudnnDataType_t, 4> types = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,
                                                    CUDNN_DATA_DOUBLE};
  const std::int64_t elements = ns::detail::element_count(packed);
  const std::int64_t width = packed.rank > 2 ? packed.sizes[packed.rank - 1] : 1;
  require(cudnnSetTensor4dDescriptor(
      tensor_.get(), packed.strides[1] == 1 ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
      types.at(static_cast<std::size_t>(element)), static_cast<int>(packed.sizes[0]), static_cast<int>(packed.sizes[1]),
      static_cast<int>(elements / packed.sizes[0] / packed.sizes[1] / width), static_cast<int>(width)));
  require(cudnnDeriveBNTensorDescriptor(channels_.get(), tensor_.get(), mode_));
  require(cudnnSetActivationDescriptor(activation_.get(), keeps_z_ ? CUDNN_ACTIVATION_SWISH : CUDNN_ACTIVATION_RELU,
                                       CUDNN_PROPAGATE_NAN, 0));
  if (keeps_z_) require(cudnnSetActivationDescriptorSwishBeta(activation_.get(), 1));
  if (fused_) ops_ = residual ? CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION : CUDNN_BATCHNORM_OPS_BN_ACTIVATION;

  auto* const tensor = tensor_.get();
  auto* const fused_activation = fused_ ? activation_.get() : nullptr;
  std::size_t backward_bytes = 0;
  supported(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
      handle(), mode_, ops_, tensor, tensor, tensor, channels_.get(), fused_activation, &workspace_bytes_));
  supported(cudnnGetBatchNormalizationBackwardExWorkspaceSize(handle(), mode_, ops_, tensor, tensor, tensor, tensor,
                                                              tensor, channels_.get(), fused_activation,
                                                              &backward_bytes));
  supported(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle(), mode_, ops_, fused_activation, tensor,
                                                                 &reserve_bytes_));
  workspace_bytes_ = std::max(workspace_bytes_, backward_bytes);
  reserve_bytes_ = (reserve_bytes_ + 255) / 256 * 256;
  tensor_bytes_ = (static_cast<std::size_t>(elements) * size_of(element) + 255) / 256 * 256;
  workspace_ = allocate(workspace_bytes_);
  reserves_ = allocate(reserve_bytes_ * sets);
  if (keeps_z_) z_ = allocate(tensor_bytes_ * sets);
  if (activates_ && !fused_) dz_ = allocate(tensor_bytes_);
}

const void* cudnn_batch_norm::scalar(int value) const {
  static constexpr std::array<float, 2> floats = {0, 1};
  static constexpr std::array<double, 2> doubles = {0, 1};
  const auto index = static_cast<std::size_t>(value);
  return is_double_ ? static_cast<const void*>(&doubles.at(index)) : &floats.at(index);
}

/// ReLU's backward can do with y, so ReLU works in place.
void* cudnn_batch_norm::unactivated(void* y, std::size_t set) const {
  return keeps_z_ ? z_.get() + set * tensor_bytes_ : y;
}

bool cudnn_batch_norm::add_and_activate(const void* residual, void* z, void* y) const {
  auto* const tensor = tensor_.get();
  return (!residual_ || supported(cudnnAddTensor(handle(), scalar(1), tensor, residual, scalar(1), tensor, z))) &&
         (!activates_ ||
          supported(cudnnActivationForward(handle(), activation_.get(), scalar(1), tensor, z, scalar(0), tensor, y)));
}

bool cudnn_batch_norm::forward(const batch_forward& args, std::size_t set, cudaStream_t stream) const {
  require(cudnnSetStream(handle(), stream));
  auto* const tensor = tensor_.get();
  const bool adds = fused_ && residual_;
  void* const z = unactivated(args.y.data, set);
  return supported(cudnnBatchNormalizationForwardTrainingEx(
             handle(), mode_, ops_, scalar(1), scalar(0), tensor, args.x.data, adds ? tensor : nullptr,
             adds ? args.residual.data : nullptr, tensor, z, channels_.get(), args.gamma, args.beta, args.momentum,
             args.running_mean, args.running_var, args.epsilon, args.mean, args.rstd,
             fused_ ? activation_.get() : nullptr, workspace_.get(), workspace_bytes_,
             reserves_.get() + set * reserve_bytes_, reserve_bytes_)) &&
         (fused_ || add_and_activate(args.residual.data, z, args.y.data));
}

bool cudnn_batch_norm::inference(const batch_inference& args, cudaStream_t stream) const {
  require(cudnnSetStream(handle(), stream));
  return supported(cudnnBatchNormalizationForwardInference(
             handle(), CUDNN_BATCHNORM_SPATIAL, scalar(1), scalar(0), tensor_.get(), args.x.data, tensor_.get(),
             args.y.data, channels_.get(), args.gamma, args.beta, args.running_mean, args.running_var, args.epsilon)) &&
         add_and_activate(args.residual.data, args.y.data, args.y.data);
}

bool cudnn_batch_norm::backward(const batch_backward& args, const void* y, std::size_t set, cudaStream_t stream) const {
  require(cudnnSetStream(handle(), stream));
  auto* const tensor = tensor_.get();
  const void* dy = args.dy.data;
  if (activates_ && !fused_) {
    void* const dz = residual_ ? args.dresidual.data : dz_.get();
    const void* const z = keeps_z_ ? unactivated(nullptr, set) : y;
    if (!supported(cudnnActivationBackward(handle(), activation_.get(), scalar(1), tensor, y, tensor, dy, tensor, z,
                                           scalar(0), tensor, dz))) {
      return false;
    }
    dy = dz;
  }
  const bool adds = fused_ && residual_;
  return supported(cudnnBatchNormalizationBackwardEx(
      handle(), mode_, ops_, scalar(1), scalar(0), scalar(1), scalar(0), tensor, args.x.data, fused_ ? tensor : nullptr,
      fused_ ? y : nullptr, tensor, dy, adds ? tensor : nullptr, adds ? args.dresidual.data : nullptr, tensor,
      args.dx.data, channels_.get(), args.gamma, args.beta, args.dgamma, args.dbeta, batch_forward{}.epsilon, args.mean,
      args.rstd, fused_ ? activation_.get() : nullptr, workspace_.get(), workspace_bytes_,
      reserves_.get() + set * reserve_bytes_, reserve_bytes_));
}

} // namespace harness
