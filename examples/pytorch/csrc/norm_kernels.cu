// Both norms for one element type and one activation: the build defines KERNELS_DTYPE and KERNELS_ACTIVATION.
#include "kernels.hpp"

#include <normshift/batch_norm.cuh>
#include <normshift/fusions.cuh>
#include <normshift/group_norm.cuh>

#include <tuple>

namespace normshift_torch {
namespace {

using tag = ns::with_fusions<>;
using element = std::tuple_element_t<KERNELS_DTYPE, std::tuple<__half, __nv_bfloat16, float, double>>;
using activation =
    std::tuple_element_t<KERNELS_ACTIVATION, std::tuple<ns::identity, ns::relu, ns::leaky_relu, ns::relu6, ns::silu,
                                                        ns::gelu, ns::gelu_tanh, ns::hardswish, ns::mish>>;

template <class Activation = activation>
Activation function([[maybe_unused]] const call_context& context) {
  if constexpr (std::is_same_v<Activation, ns::leaky_relu>) {
    return Activation{context.negative_slope};
  } else {
    return {};
  }
}

template <class Parameter>
bool enter() noexcept {
  norm_kernels<element, Parameter>& kernels = built_kernels<element, Parameter>[KERNELS_ACTIVATION];
  kernels.group_forward = [](const auto& args, const call_context& in) {
    return ns::group_norm_forward<tag>(args, function(in), in.workspace, in.stream);
  };
  kernels.group_backward = [](const auto& args, const call_context& in) {
    return ns::group_norm_backward<tag>(args, function(in), in.workspace, in.stream);
  };
  kernels.batch_forward = [](const auto& args, const call_context& in) {
    return ns::batch_norm_forward<tag>(args, function(in), in.workspace, in.stream);
  };
  kernels.batch_inference = [](const auto& args, const call_context& in) {
    return ns::batch_norm_inference<tag>(args, function(in), in.stream);
  };
  kernels.batch_backward = [](const auto& args, const call_context& in) {
    return ns::batch_norm_backward<tag>(args, function(in), in.workspace, in.stream);
  };
  kernels.apply = [](const auto& args, const call_context& in) {
    return ns::batch_norm_apply<tag>(args, function(in), in.stream);
  };
  kernels.backward_reduce = [](const auto& args, auto* sums, const call_context& in) {
    return ns::batch_norm_backward_reduce<tag>(args, sums, function(in), in.workspace, in.stream);
  };
  kernels.backward_apply = [](const auto& args, auto whole, const call_context& in) {
    return ns::batch_norm_backward_apply<tag>(args, whole, function(in), in.workspace, in.stream);
  };
#if KERNELS_ACTIVATION == 0
  kernels.moments = [](const auto& args, auto* local, const call_context& in) {
    return ns::batch_norm_moments<tag>(args, local, in.workspace, in.stream);
  };
#endif
  return true;
}

[[maybe_unused]] const bool entered = enter<element>() && enter<float>(); // NOLINT(misc-redundant-expression)

} // namespace
} // namespace normshift_torch
