// The kernels that take no activation: shift, and those on statistics alone.
#include "kernels.hpp"

#include <normshift/shift.cuh>
#include <normshift/statistics.cuh>

namespace normshift_torch {
namespace {

constexpr int threads = 256;

__device__ float widen(__half value) { return __half2float(value); }
__device__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ void store(__half& place, double value) { place = __double2half(value); }
__device__ void store(__nv_bfloat16& place, double value) { place = __double2bfloat16(value); }

__device__ std::int64_t own_channel() { return std::int64_t{blockIdx.x} * threads + threadIdx.x; }
unsigned blocks_for(std::int64_t channels) { return static_cast<unsigned>(channels / threads + 1); }

template <class T>
__global__ void widen_kernel(const T* mean, const T* variance, float* wide, std::int64_t channels) {
  const std::int64_t channel = own_channel();
  if (channel >= channels) return;
  wide[channel] = widen(mean[channel]);
  wide[channels + channel] = widen(variance[channel]);
}

/// The variance comes back out of rstd with an error of 2e-7 of itself plus eps, which 16 bits do not show.
template <class T>
__global__ void update_kernel(T* mean, T* variance, saved_batch batch) {
  const std::int64_t channel = own_channel();
  if (channel >= batch.channels) return;
  const auto move = [&](T& running, double fresh) {
    store(running, (1 - batch.momentum) * widen(running) + batch.momentum * fresh);
  };
  const double rstd = batch.statistics[batch.channels + channel];
  const double population = 1 / (rstd * rstd) - batch.eps;
  move(mean[channel], batch.statistics[channel]);
  move(variance[channel], population < 0 ? 0 : population * batch.correction);
}

__global__ void add_one_kernel(std::int64_t* count) { ++*count; }

} // namespace

template <class T>
cudaError_t widen_running(const T* mean, const T* variance, float* wide, std::int64_t channels, cudaStream_t stream) {
  widen_kernel<<<blocks_for(channels), threads, 0, stream>>>(mean, variance, wide, channels);
  return cudaGetLastError();
}

template <class T>
cudaError_t update_running(T* mean, T* variance, const saved_batch& batch, cudaStream_t stream) {
  update_kernel<<<blocks_for(batch.channels), threads, 0, stream>>>(mean, variance, batch);
  return cudaGetLastError();
}

cudaError_t add_one(std::int64_t* count, cudaStream_t stream) {
  add_one_kernel<<<1, 1, 0, stream>>>(count);
  return cudaGetLastError();
}

template <class Statistic>
ns::status merge_moments(const ns::merge_moments_args<Statistic>& args, cudaStream_t stream) {
  return ns::merge_moments(args, stream);
}

template <class T>
ns::status shift(ns::tensor_view<const T> source, ns::tensor_view<T> target, const shift_settings& settings,
                 cudaStream_t stream) {
  const auto with = [&](const auto& pattern) {
    return settings.reverse ? ns::shift_backward(ns::shift_backward_args<T>{source, target}, pattern, stream)
                            : ns::shift_forward(ns::shift_forward_args<T>{source, target}, pattern, stream);
  };
  if (settings.pattern == "shiftnet") return with(ns::shiftnet{settings.size, settings.dilation});
  if (settings.pattern == "temporal") return with(ns::temporal_shift{settings.size});
  if (settings.pattern == "axial") return with(ns::axial_shift{settings.axis, settings.size, settings.dilation});
  if (settings.pattern == "four_way") return with(ns::four_way_shift{settings.size});
  return {ns::status_code::invalid_argument, "pattern must be shiftnet, temporal, axial or four_way"};
}

template cudaError_t widen_running(const __half*, const __half*, float*, std::int64_t, cudaStream_t);
template cudaError_t update_running(__half*, __half*, const saved_batch&, cudaStream_t);
template cudaError_t widen_running(const __nv_bfloat16*, const __nv_bfloat16*, float*, std::int64_t, cudaStream_t);
template cudaError_t update_running(__nv_bfloat16*, __nv_bfloat16*, const saved_batch&, cudaStream_t);
template ns::status merge_moments(const ns::merge_moments_args<float>&, cudaStream_t);
template ns::status merge_moments(const ns::merge_moments_args<double>&, cudaStream_t);
template ns::status shift(ns::tensor_view<const __half>, ns::tensor_view<__half>, const shift_settings&, cudaStream_t);
template ns::status shift(ns::tensor_view<const float>, ns::tensor_view<float>, const shift_settings&, cudaStream_t);
template ns::status shift(ns::tensor_view<const double>, ns::tensor_view<double>, const shift_settings&, cudaStream_t);

} // namespace normshift_torch
