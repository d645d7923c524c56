#include "kernels.hpp"

#include <normshift/jit.hpp>

namespace normshift_torch {
namespace {

/// The back end's own small kernels. They go through the library's compiler and its cache.
constexpr const char* small_kernels = R"(
template <class T>
struct running_kernel {
  struct arguments {
    T *mean, *variance;
    float* wide;
    int64_t channels;
    double eps, momentum, correction;
  };
  static constexpr int threads = 256;
};

template <class T>
struct widen_kernel : running_kernel<T> {
  static void run(const typename widen_kernel::arguments& own) {
    for_each_in_grid(own.channels, [&](int64_t channel) {
      own.wide[channel] = widen(own.mean[channel]);
      own.wide[own.channels + channel] = widen(own.variance[channel]);
    });
  }
};

// The variance comes back out of rstd with an error of 2e-7 of itself plus eps, which 16 bits do not show.
template <class T>
struct update_kernel : running_kernel<T> {
  static void run(const typename update_kernel::arguments& own) {
    const auto move = [&](T& running, double fresh) {
      running = narrow<T>((1 - own.momentum) * widen(running) + own.momentum * fresh);
    };
    for_each_in_grid(own.channels, [&](int64_t channel) {
      const double rstd = own.wide[own.channels + channel];
      const double population = 1 / (rstd * rstd) - own.eps;
      move(own.mean[channel], own.wide[channel]);
      move(own.variance[channel], population < 0 ? 0 : population * own.correction);
    });
  }
};

struct add_one_kernel {
  using arguments = int64_t*;
  static constexpr int threads = 32;
  static void run(int64_t* count) { ++*count; }
};
)";

ns::status launch_small(std::string_view kernel, const ns::detail::launch_shape& shape, void* arguments,
                        cudaStream_t stream) {
  const auto describe = [&] {
    return ns::detail::text_of("device/elements.cuh", std::string(kernel), "", small_kernels);
  };
  return status_of(ns::detail::jit_launcher(preparing, false, stream).launch({kernel}, describe, shape, arguments));
}

ns::status launch_on_running(const char* for_f16, const char* for_bf16, narrow_running running,
                             const call_context& in) {
  constexpr int threads = 256;
  return launch_small(in.config.element == jit::element_type::f16 ? for_f16 : for_bf16,
                      {running.channels / threads + 1, threads}, &running, in.stream);
}

} // namespace

template <class Args>
std::size_t workspace_bytes(const Args& args, jit::element_type element) {
  return jit::workspace_bytes(args, element);
}

template <class Args>
ns::status run_whole(const Args& args, const call_context& in) {
  return jit::run(args, in.config, in.workspace, in.stream);
}

template <class Args>
ns::status reduce(const Args& args, void* totals, const call_context& in) {
  return jit::reduce(args, totals, in.config, in.workspace, in.stream);
}

#define FOR_ARGUMENTS(Args)                                                                                            \
  template std::size_t workspace_bytes(const Args&, jit::element_type);                                                \
  template ns::status run_whole(const Args&, const call_context&)
FOR_ARGUMENTS(group_forward);
FOR_ARGUMENTS(group_backward);
FOR_ARGUMENTS(batch_forward);
FOR_ARGUMENTS(batch_inference);
FOR_ARGUMENTS(batch_backward);

template <class Args>
ns::status apply_statistics(const Args& args, const call_context& in) {
  return jit::apply(args, in.config, in.stream);
}

template <class Args>
ns::status apply_sums(const Args& args, const ns::shared_sums<void>& whole, const call_context& in) {
  return jit::apply(args, whole, in.config, in.workspace, in.stream);
}

#define FOR_PHASES(Forward, Backward)                                                                                  \
  template ns::status reduce(const Forward&, void*, const call_context&);                                              \
  template ns::status reduce(const Backward&, void*, const call_context&);                                             \
  template ns::status apply_statistics(const Forward&, const call_context&);                                           \
  template ns::status apply_sums(const Backward&, const ns::shared_sums<void>&, const call_context&)
FOR_PHASES(group_forward, group_backward);
FOR_PHASES(batch_forward, batch_backward);

ns::status merge_moments(const ns::merge_moments_args<void>& args, const call_context& in) {
  return jit::merge_moments(args, in.config, in.stream);
}

ns::status shift(ns::tensor_view<const void> source, ns::tensor_view<void> target, const shift_settings& settings,
                 const call_context& in, const ns::known_norm<void>* norm) {
  const auto with = [&](const auto& pattern) {
    if (norm != nullptr)
      return jit::run(ns::shift_forward_args<void>{source, target}, *norm, pattern, in.config, in.stream);
    return settings.reverse ? jit::run(ns::shift_backward_args<void>{source, target}, pattern, in.config, in.stream)
                            : jit::run(ns::shift_forward_args<void>{source, target}, pattern, in.config, in.stream);
  };
  if (settings.pattern == "shiftnet") return with(ns::shiftnet{settings.size, settings.dilation});
  if (settings.pattern == "temporal") return with(ns::temporal_shift{settings.size});
  if (settings.pattern == "axial") return with(ns::axial_shift{settings.axis, settings.size, settings.dilation});
  if (settings.pattern == "four_way") return with(ns::four_way_shift{settings.size});
  return {ns::status_code::invalid_argument, "pattern must be shiftnet, temporal, axial or four_way"};
}

ns::status widen_running(const narrow_running& running, const call_context& in) {
  return launch_on_running("widen_kernel<__half>", "widen_kernel<__nv_bfloat16>", running, in);
}

ns::status update_running(const narrow_running& running, const call_context& in) {
  return launch_on_running("update_kernel<__half>", "update_kernel<__nv_bfloat16>", running, in);
}

ns::status add_one(std::int64_t* count, cudaStream_t stream) {
  return launch_small("add_one_kernel", {1, 1}, static_cast<void*>(&count), stream);
}

ns::status compile_side_by_side(const std::function<void()>& make_calls) {
  jit::compile_queue queue;
  {
    const auto stop = [](jit::compile_queue* /*own*/) { preparing = nullptr; };
    const std::unique_ptr<jit::compile_queue, decltype(stop)> scope(preparing = &queue, stop);
    make_calls();
  }
  return queue.finish();
}

std::int64_t cache_stamp() {
  const ns::detail::disk_cache cache("kernels");
  const std::string key = ns::detail::nvrtc_library::get().identity();
  const std::string fresh = std::to_string(std::random_device()());
  if (!cache.read(key)) cache.write(key, fresh);
  return std::stoll(cache.read(key).value_or(fresh));
}

std::tuple<std::int64_t, std::int64_t, double> activity() {
  const jit::activity so_far = jit::activity_so_far();
  return {so_far.compiled, so_far.read_from_cache, so_far.seconds};
}

} // namespace normshift_torch
