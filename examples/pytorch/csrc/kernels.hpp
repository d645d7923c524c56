// What the operators see of the kernels. nvcc compiles those without PyTorch's headers, and the host compiler compiles
// the operators without the kernels, since each takes a long time over the other's.
#pragma once

#include <normshift/batch_norm_args.hpp>
#include <normshift/group_norm_args.hpp>
#include <normshift/shift_args.hpp>
#include <normshift/status.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <array>
#include <string_view>

namespace normshift_torch {

namespace ns = normshift;

inline constexpr std::array<std::string_view, 9> activation_names = {
    "identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish"};

/// What a call takes besides its arguments.
struct call_context {
  double negative_slope;
  ns::workspace workspace;
  cudaStream_t stream;
};

/// The library's calls for one element type, type of parameters and activation.
template <class T, class Parameter>
struct norm_kernels {
  using statistic = ns::statistic_t<T>;
  template <template <class, class> class Args, class... More>
  using call = ns::status (*)(const Args<T, Parameter>&, More..., const call_context&);

  call<ns::group_norm_forward_args> group_forward;
  call<ns::group_norm_backward_args> group_backward;
  call<ns::batch_norm_forward_args> batch_forward;
  call<ns::batch_norm_inference_args> batch_inference;
  call<ns::batch_norm_backward_args> batch_backward;

  // Batch norm in phases. Only the identity has the first.
  call<ns::batch_norm_forward_args, ns::moments<statistic>*> moments;
  call<ns::batch_norm_forward_args> apply;
  call<ns::batch_norm_backward_args, ns::gradient_sums<statistic>*> backward_reduce;
  call<ns::batch_norm_backward_args, ns::shared_sums<statistic>> backward_apply;
};

/// By activation. Each that was built enters itself when the library loads, and the others stay null.
template <class T, class Parameter>
inline norm_kernels<T, Parameter> built_kernels[activation_names.size()] = {};

// small_kernels.cu has the rest, for every type.
template <class Statistic>
ns::status merge_moments(const ns::merge_moments_args<Statistic>& args, cudaStream_t stream);

/// To [2, channels].
template <class T>
cudaError_t widen_running(const T* mean, const T* variance, float* wide, std::int64_t channels, cudaStream_t stream);

/// What a batch norm has saved for backward, and what it takes to move running statistics by that.
struct saved_batch {
  const float* statistics; ///< [2, channels]: the mean, then rstd.
  std::int64_t channels;
  double eps, momentum;
  double correction; ///< From the population's variance to the unbiased one.
};

template <class T>
cudaError_t update_running(T* mean, T* variance, const saved_batch& batch, cudaStream_t stream);

cudaError_t add_one(std::int64_t* count, cudaStream_t stream);

struct shift_settings {
  std::string_view pattern;
  std::int64_t size, dilation;
  int axis;
  bool reverse;
};

template <class T>
ns::status shift(ns::tensor_view<const T> source, ns::tensor_view<T> target, const shift_settings& settings,
                 cudaStream_t stream);

} // namespace normshift_torch
