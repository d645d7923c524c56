// A stage of your own: y = group_norm(x) * silu(gate), forward and backward. docs/stages.md walks through it.
#pragma once

#include <normshift/group_norm.cuh>
#include <normshift/stages.cuh>
namespace ns = normshift;

struct gated : ns::stage {
  struct gate : input {
    static constexpr auto name = "gate";
  };
  struct dgate : gradient {
    static constexpr auto name = "dgate";
  };
  using operands = list<gate, dgate>;

  template <class At, class Values>
  __device__ Values forward(const At& at, const Values& z) const {
    return z * silu.forward(at, at.load(gate{}));
  }

  template <class At, class Values>
  __device__ Values backward(const At& at, const Values& z, const Values& dy) const {
    const Values g = at.load(gate{});
    at.store(dgate{}, silu.backward(at, g, dy * z));
    return dy * silu.forward(at, g);
  }

  ns::stages::activation<ns::silu> silu;
};

using gated_tag = ns::only<ns::channels_last>;

inline ns::status gated_forward(const ns::group_norm_forward_args<__half>& args, ns::tensor_view<const __half> gate,
                                ns::workspace workspace, cudaStream_t stream) {
  return ns::group_norm_forward<gated_tag>(args, ns::with_tensors(gated{}, gate), workspace, stream);
}

inline ns::status gated_backward(const ns::group_norm_backward_args<__half>& args, ns::tensor_view<const __half> gate,
                                 ns::tensor_view<__half> dgate, ns::workspace workspace, cudaStream_t stream) {
  return ns::group_norm_backward<gated_tag>(args, ns::with_tensors(gated{}, gate, dgate), workspace, stream);
}
