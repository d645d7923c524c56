// The kernels for one element type and one activation: the build defines KERNELS_DTYPE and KERNELS_ACTIVATION.
#include "kernel_table.hpp"

#include <normshift/normshift.cuh>

#include <algorithm>
#include <limits>
#include <tuple>

namespace normshift_c {
namespace {

using element = std::tuple_element_t<KERNELS_DTYPE, std::tuple<__half, __nv_bfloat16, float, double>>;
using activation =
    std::tuple_element_t<KERNELS_ACTIVATION, std::tuple<ns::identity, ns::relu, ns::leaky_relu, ns::relu6, ns::silu,
                                                        ns::gelu, ns::gelu_tanh, ns::hardswish, ns::mish>>;
using statistic = ns::statistic_t<element>;

/// A void pointer that converts to whatever it is assigned to, as in C.
struct untyped {
  void* pointer;
  template <class T>
  operator T*() const {
    return static_cast<T*>(pointer);
  }
};

int to_int(int64_t value) { return static_cast<int>(std::clamp<int64_t>(value, -1, std::numeric_limits<int>::max())); }

template <class Args>
Args common_args(const normshift_norm& given) {
  Args args;
  args.x = view_of<const element>(given.x);
  args.gamma = untyped{given.gamma};
  args.beta = untyped{given.beta};
  args.mean = untyped{given.mean};
  args.rstd = untyped{given.rstd};
  args.residual = view_of<const element>(given.residual);
  if (given.residual.rank != 0) args.residual_mode = ns::residual_mode::before_activation;
  return args;
}

template <class Args>
Args forward_args(const normshift_norm& given) {
  auto args = common_args<Args>(given);
  args.y = view_of<element>(given.y);
  args.epsilon = given.epsilon;
  args.running_mean = untyped{given.running_mean};
  args.running_var = untyped{given.running_var};
  return args;
}

template <class Args>
Args backward_args(const normshift_norm& given) {
  auto args = common_args<Args>(given);
  args.dy = view_of<const element>(given.dy);
  args.dx = view_of<element>(given.dx);
  args.dresidual = view_of<element>(given.dresidual);
  args.dgamma = untyped{given.dgamma};
  args.dbeta = untyped{given.dbeta};
  args.frozen_statistics = given.frozen_statistics != 0;
  return args;
}

[[maybe_unused]] ns::status merge(const normshift_norm& given) {
  ns::merge_moments_args<statistic> args;
  args.local = args.merged = untyped{given.moments};
  args.parts = to_int(given.parts);
  args.statistics = given.x.sizes[1];
  args.epsilon = given.epsilon;
  args.momentum = given.momentum;
  args.mean = untyped{given.mean};
  args.rstd = untyped{given.rstd};
  args.running_mean = untyped{given.running_mean};
  args.running_var = untyped{given.running_var};
  return ns::merge_moments(args, static_cast<cudaStream_t>(given.stream));
}

template <class Parameter>
ns::status run_norm(norm_call call, const normshift_norm& given) {
  const ns::workspace workspace = {given.workspace, given.workspace_bytes};
  auto* const stream = static_cast<cudaStream_t>(given.stream);
  if (call == norm_call::group_forward) {
    auto args = forward_args<ns::group_norm_forward_args<element, Parameter>>(given);
    args.groups = given.groups;
    args.momentum = given.momentum;
    return ns::group_norm_forward(args, activation{}, workspace, stream);
  }
  if (call == norm_call::group_backward) {
    auto args = backward_args<ns::group_norm_backward_args<element, Parameter>>(given);
    args.groups = given.groups;
    return ns::group_norm_backward(args, activation{}, workspace, stream);
  }
  if (call == norm_call::inference) {
    return ns::batch_norm_inference(forward_args<ns::batch_norm_inference_args<element, Parameter>>(given),
                                    activation{}, stream);
  }

  auto forward = forward_args<ns::batch_norm_forward_args<element, Parameter>>(given);
  forward.momentum = given.momentum;
  if (call == norm_call::forward) return ns::batch_norm_forward(forward, activation{}, workspace, stream);
  if (call == norm_call::apply) return ns::batch_norm_apply(forward, activation{}, stream);
#if KERNELS_ACTIVATION == 0
  if (call == norm_call::moments) return ns::batch_norm_moments(forward, untyped{given.moments}, workspace, stream);
  if (call == norm_call::merge) return merge(given);
#endif

  const auto backward = backward_args<ns::batch_norm_backward_args<element, Parameter>>(given);
  if (call == norm_call::backward) return ns::batch_norm_backward(backward, activation{}, workspace, stream);
  if (call == norm_call::backward_reduce)
    return ns::batch_norm_backward_reduce(backward, untyped{given.sums}, activation{}, workspace, stream);
  const ns::shared_sums<statistic> whole = {untyped{given.sums}, 1, untyped{given.moments}};
  return ns::batch_norm_backward_apply(backward, whole, activation{}, workspace, stream);
}

[[maybe_unused]] const norm_function norm_entry =
    norm_functions[KERNELS_DTYPE][KERNELS_ACTIVATION] = [](norm_call call, const normshift_norm& given) {
      if (given.float_parameters != 0) return run_norm<float>(call, given);
      return run_norm<element>(call, given);
    };

#if KERNELS_ACTIVATION == 0
ns::status run_shift(bool backward, const normshift_shift& given) {
  const auto with = [&](const auto& pattern) {
    const auto source = view_of<const element>(given.source);
    const auto target = view_of<element>(given.target);
    auto* const stream = static_cast<cudaStream_t>(given.stream);
    return backward ? ns::shift_backward(ns::shift_backward_args<element>{source, target}, pattern, stream)
                    : ns::shift_forward(ns::shift_forward_args<element>{source, target}, pattern, stream);
  };
  switch (given.pattern) {
  case NORMSHIFT_SHIFTNET: return with(ns::shiftnet{given.size, given.dilation});
  case NORMSHIFT_TEMPORAL: return with(ns::temporal_shift{given.size});
  case NORMSHIFT_AXIAL: return with(ns::axial_shift{to_int(given.axis), given.size, given.dilation});
  case NORMSHIFT_FOUR_WAY: return with(ns::four_way_shift{given.size});
  default: return {ns::status_code::invalid_argument, "pattern is not one of its named values"};
  }
}

[[maybe_unused]] const shift_function shift_entry = shift_functions[KERNELS_DTYPE] = run_shift;
#endif

} // namespace
} // namespace normshift_c
