// Running statistics of any type, as the library wants them.
#pragma once

#include "tensors.hpp"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

namespace normshift_torch {

inline bool are_alike(const Tensor& mean, const Tensor& variance) {
  return mean.scalar_type() == variance.scalar_type() && mean.is_contiguous() && variance.is_contiguous();
}

/// Those of a model that was cast to 16 bits have kernels of their own, since torch's would take several launches.
template <class Statistic>
bool are_16_bit(const Tensor& mean, const Tensor& variance) {
  return std::is_same_v<Statistic, float> && mean.defined() && are_alike(mean, variance) &&
         (mean.scalar_type() == at::kHalf || mean.scalar_type() == at::kBFloat16);
}

/// Calls `launch(mean, variance, stream)` with pointers of their type.
template <class Launch>
void launch_on_16_bit(const Tensor& mean, const Tensor& variance, Launch launch) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(mean.scalar_type() == at::kHalf
                     ? launch(pointer<__half>(mean), pointer<__half>(variance), stream)
                     : launch(pointer<__nv_bfloat16>(mean), pointer<__nv_bfloat16>(variance), stream));
}

/// The tensors themselves, or else a copy in the type of the statistics. Both must be defined, or neither.
template <class Statistic>
class running_statistics {
public:
  running_statistics(const Tensor& mean, const Tensor& variance) : given_{mean, variance} {
    if (!mean.defined()) return;
    constexpr at::ScalarType wanted = c10::CppTypeToScalarType<Statistic>::value;
    if (are_alike(mean, variance) && mean.scalar_type() == wanted) {
      mean_ = pointer<Statistic>(mean);
      variance_ = pointer<Statistic>(variance);
      return;
    }
    copy_ = new_dense(mean, {2, mean.numel()}, wanted);
    mean_ = pointer<Statistic>(copy_);
    variance_ = mean_ + mean.numel();
    if (are_16_bit<Statistic>(mean, variance)) {
      launch_on_16_bit(mean, variance, [&](auto* from_mean, auto* from_variance, cudaStream_t stream) {
        return widen_running(from_mean, from_variance, pointer<float>(copy_), mean.numel(), stream);
      });
    } else {
      for (const std::size_t row : {0, 1}) own(row).copy_(given_[row]);
    }
  }

  Statistic* mean() const { return mean_; }
  Statistic* variance() const { return variance_; }

  void write_back() const {
    if (!copy_.defined()) return;
    for (const std::size_t row : {0, 1}) given_[row].copy_(own(row));
  }

private:
  Tensor own(std::size_t row) const { return copy_[static_cast<int64_t>(row)].view(given_[row].sizes()); }

  std::array<Tensor, 2> given_;
  Tensor copy_;
  Statistic* mean_ = nullptr;
  Statistic* variance_ = nullptr;
};

} // namespace normshift_torch
