// What the operators see of the library. It is compiled in kernels.cpp, without PyTorch's headers, so that a build
// parses each of the two only where it is needed.
#pragma once

#include <normshift/batch_norm_args.hpp>
#include <normshift/group_norm_args.hpp>
#include <normshift/jit_config.hpp>
#include <normshift/shift_args.hpp>
#include <normshift/status.hpp>

#include <cuda_runtime_api.h>

#include <atomic>
#include <functional>

namespace normshift_torch {

namespace ns = normshift;
namespace jit = ns::jit;

using group_forward = ns::group_norm_forward_args<void>;
using group_backward = ns::group_norm_backward_args<void>;
using batch_forward = ns::batch_norm_forward_args<void>;
using batch_inference = ns::batch_norm_inference_args<void>;
using batch_backward = ns::batch_norm_backward_args<void>;

/// What a call takes besides its arguments.
struct call_context {
  jit::config config;
  ns::workspace workspace;
  cudaStream_t stream = nullptr;
};

template <class Args>
std::size_t workspace_bytes(const Args& args, jit::element_type element);
template <class Args>
ns::status run_whole(const Args& args, const call_context& in);

// In phases.
template <class Args>
ns::status reduce(const Args& args, void* totals, const call_context& in);
template <class Args>
ns::status apply_statistics(const Args& args, const call_context& in);
template <class Args>
ns::status apply_sums(const Args& args, const ns::shared_sums<void>& whole, const call_context& in);
ns::status merge_moments(const ns::merge_moments_args<void>& args, const call_context& in);

struct shift_settings {
  std::string_view pattern;
  std::int64_t size, dilation;
  int axis;
  bool reverse;
};

ns::status shift(ns::tensor_view<const void> source, ns::tensor_view<void> target, const shift_settings& settings,
                 const call_context& in, const ns::known_norm<void>* norm = nullptr);

/// Running statistics of 16 bits, and a float copy of them or of a batch's.
struct narrow_running {
  void *mean, *variance;
  float* wide; ///< [2, channels]
  std::int64_t channels;
  double eps = 0, momentum = 0;
  double correction = 0; ///< From the population's variance to the unbiased one.
};

/// Writes `wide`. Their type is that of `in`.
ns::status widen_running(const narrow_running& running, const call_context& in);
/// Moves them by the mean and the rstd in `wide`.
ns::status update_running(const narrow_running& running, const call_context& in);
ns::status add_one(std::int64_t* count, cudaStream_t stream);

/// Whether norms tune their plans, in every thread, since autograd has its own.
inline std::atomic<bool> tunes = false;

/// Null, except in the thread that is in `compile_side_by_side`.
inline thread_local jit::compile_queue* preparing = nullptr;

/// Runs `make_calls`, whose calls launch nothing, and then compiles all their kernels.
ns::status compile_side_by_side(const std::function<void()>& make_calls);

/// A number that stays the same for as long as the cache of kernels does.
std::int64_t cache_stamp();

/// The kernels that were compiled, those that were read from the cache, and the seconds that calls waited for them.
std::tuple<std::int64_t, std::int64_t, double> activity();

} // namespace normshift_torch
