// Every call of the library, with its types as values. NVRTC compiles each kernel for the call at hand, when it is
// first needed, and a cache on disk keeps it. This is plain C++ on Linux: it needs the CUDA runtime, and no nvcc.
//
// Arguments are the usual structs, with `void` as their element type.
#pragma once

#include "detail/jit/norm_kernels.hpp"
#include "detail/jit/shift_kernels.hpp"
#include "detail/norm/host/launch/statistics.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Job>
status launch_jit_statistics(const char* kernel, Job job, const jit::config& config, bool only_prepares,
                             cudaStream_t stream) {
  if (job.count == 0) return {};
  const char* const real = config.element == jit::element_type::f64 ? "<double>" : "<float>";
  const auto describe = [&] { return text_of("norm/device/statistics_kernels.cuh", kernel + std::string(real)); };
  return status_of(jit_launcher(config.queue, only_prepares, stream)
                       .launch({kernel, real}, describe, statistics_shape(job.count), &job));
}

} // namespace detail

namespace jit {

/// The whole call that these arguments are for: either norm's forward or backward, or batch norm's inference.
template <template <class, class> class Args>
status run(const Args<void, void>& args, const config& chosen, workspace scratch, cudaStream_t stream) {
  return detail::run_jit_norm(detail::lower(args), chosen, scratch, stream);
}

/// `pattern` is a built-in one, or a `function`.
template <class Pattern>
status run(const shift_forward_args<void>& args, const Pattern& pattern, const config& chosen, cudaStream_t stream) {
  return detail::run_jit_shift(detail::lower(args), pattern, chosen, stream);
}

template <class Pattern>
status run(const shift_forward_args<void>& args, const known_norm<void>& norm, const Pattern& pattern,
           const config& chosen, cudaStream_t stream) {
  return detail::run_jit_shift(detail::lower(args, norm, chosen.float_parameters), pattern, chosen, stream);
}

template <class Pattern>
status run(const shift_backward_args<void>& args, const Pattern& pattern, const config& chosen, cudaStream_t stream) {
  return detail::run_jit_shift(detail::lower(args, !chosen.activation.is(activation::identity)), pattern, chosen,
                               stream);
}

// Split phases.

/// `*_moments` or `*_backward_reduce`.
template <template <class, class> class Args>
status reduce(const Args<void, void>& args, void* totals, const config& chosen, workspace scratch,
              cudaStream_t stream) {
  const detail::norm_request request = detail::lower_reduction(args, totals);
  if (request.backward) return detail::run_jit_norm(request, chosen, scratch, stream);
  // Moments come before the activation, so one kernel serves them all.
  const config plain = {chosen.element, chosen.float_parameters, {}, {}, {}, chosen.specialisation, chosen.tunes,
                        chosen.queue};
  return detail::run_jit_norm(request, plain, scratch, stream);
}

/// `*_apply`
template <template <class, class> class Args>
status apply(const Args<void, void>& args, const config& chosen, cudaStream_t stream) {
  return detail::run_jit_norm(detail::lower_forward_apply(args), chosen, {}, stream);
}

/// `*_backward_apply`
template <template <class, class> class Args>
status apply(const Args<void, void>& args, const shared_sums<void>& whole, const config& chosen, workspace scratch,
             cudaStream_t stream) {
  return detail::run_jit_norm(detail::lower_backward_apply(args, whole), chosen, scratch, stream);
}

inline status merge_moments(const merge_moments_args<void>& args, const config& chosen, cudaStream_t stream) {
  detail::moments_merge job = {};
  status checked = detail::validate(chosen);
  if (checked.ok())
    checked = describe_merge(args, detail::statistic_bytes(detail::bytes_of_element(chosen.element)), job);
  return checked.ok() ? launch_jit_statistics("moments_merge_kernel", job, chosen, args.prepare_only, stream) : checked;
}

inline status variance_from_rstd(const void* rstd, void* variance, std::int64_t count, double epsilon,
                                 const config& chosen, cudaStream_t stream) {
  const detail::variance_conversion job = {rstd, variance, count, epsilon};
  status checked = detail::validate(chosen);
  if (checked.ok()) checked = validate(job, detail::statistic_bytes(detail::bytes_of_element(chosen.element)));
  return checked.ok() ? launch_jit_statistics("variance_conversion_kernel", job, chosen, false, stream) : checked;
}

// Sizes.

template <template <class, class> class Args>
std::size_t workspace_bytes(const Args<void, void>& args, element_type element) {
  using given = Args<void, void>;
  constexpr bool is_group_backward = std::is_same_v<given, group_norm_backward_args<void>>;
  const int bytes = detail::bytes_of_element(element);
  if constexpr (is_group_backward || std::is_same_v<given, group_norm_forward_args<void>>) {
    return detail::group_norm_workspace_bound(detail::joined_desc(args), args.sample_axes, detail::groups_of(args),
                                              bytes, is_group_backward);
  } else if constexpr (std::is_same_v<given, batch_norm_inference_args<void>>) {
    return detail::inference_workspace_bound(args, bytes);
  } else {
    return detail::batch_norm_workspace_bound(args.x.desc, bytes);
  }
}

inline std::size_t relu_mask_bytes(const tensor_desc& x, element_type element) {
  return detail::mask_bytes(x, detail::bytes_of_element(element));
}

// What has happened.

/// The compiler's whole log, for this thread's last `compile_error`.
inline const std::string& last_log() { return detail::failed_log(); }

/// Since the process began.
struct activity {
  std::int64_t compiled, read_from_cache; ///< Kernels.
  double seconds;                         ///< That calls have waited for those, with their loading.
};

inline activity activity_so_far() {
  const detail::activity_counters& all = detail::counters();
  return {all.compiled, all.read_from_cache, 1e-9 * static_cast<double>(all.waited_nanoseconds)};
}

} // namespace jit
NORMSHIFT_END_NAMESPACE
