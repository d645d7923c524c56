// Batch norm, fused with an activation.
//
// Every call checks its arguments, queues its work on `stream` and returns. `Layout` chooses which tuned kernels are
// compiled. Each call that takes an activation also has a form without, and takes a stage (stages.cuh) in its place.
#pragma once

#include "activations.cuh"
#include "batch_norm_args.hpp"
#include "detail/norm/host/compiled_kernels.cuh"
#include "statistics.cuh"

NORMSHIFT_BEGIN_NAMESPACE
NORMSHIFT_BEGIN_LAUNCHERS

/// Training: normalises each channel with the statistics of this batch.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_forward(const batch_norm_forward_args<T, Parameter>& args, const Activation& activation,
                          workspace scratch, cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, false>(detail::lower(args), activation, scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_forward(const batch_norm_forward_args<T, Parameter>& args, workspace scratch, cudaStream_t stream) {
  return batch_norm_forward<Layout>(args, identity{}, scratch, stream);
}

/// Normalises with the running statistics, in one pass. Only a `plane_mean` needs workspace.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_inference(const batch_norm_inference_args<T, Parameter>& args, const Activation& activation,
                            workspace scratch, cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, false>(detail::lower(args), activation, scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_inference(const batch_norm_inference_args<T, Parameter>& args, workspace scratch,
                            cudaStream_t stream) {
  return batch_norm_inference<Layout>(args, identity{}, scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_inference(const batch_norm_inference_args<T, Parameter>& args, const Activation& activation,
                            cudaStream_t stream) {
  return batch_norm_inference<Layout>(args, activation, workspace{}, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_inference(const batch_norm_inference_args<T, Parameter>& args, cudaStream_t stream) {
  return batch_norm_inference<Layout>(args, identity{}, workspace{}, stream);
}

/// Takes the activation of the forward call, and recomputes its input from x.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_backward(const batch_norm_backward_args<T, Parameter>& args, const Activation& activation,
                           workspace scratch, cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, true>(detail::lower(args), activation, scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_backward(const batch_norm_backward_args<T, Parameter>& args, workspace scratch, cudaStream_t stream) {
  return batch_norm_backward<Layout>(args, identity{}, scratch, stream);
}

// Split phases, for statistics that span several tensors or GPUs. Each part passes the arguments that it would give
// the fused call, and the same workspace size.

/// Writes the moments of this part to `local`, C of them, for `merge_moments`. Writes nothing in `args`.
template <class Layout = any_layout, class T, class Parameter>
status batch_norm_moments(const batch_norm_forward_args<T, Parameter>& args, moments<statistic_t<T>>* local,
                          workspace scratch, cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, false>(detail::lower_reduction(args, local), identity{},
                                                                      scratch, stream);
}

/// Normalises with `args.mean` and `args.rstd`, which it reads. Ignores the running statistics.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_apply(const batch_norm_forward_args<T, Parameter>& args, const Activation& activation,
                        cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, false>(detail::lower_forward_apply(args), activation, {},
                                                                      stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_apply(const batch_norm_forward_args<T, Parameter>& args, cudaStream_t stream) {
  return batch_norm_apply<Layout>(args, identity{}, stream);
}

/// Writes the sums of this part to `sums`, C of them, and its share of dgamma and dbeta.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_backward_reduce(const batch_norm_backward_args<T, Parameter>& args,
                                  gradient_sums<statistic_t<T>>* sums, const Activation& activation, workspace scratch,
                                  cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, true>(detail::lower_reduction(args, sums), activation,
                                                                     scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_backward_reduce(const batch_norm_backward_args<T, Parameter>& args,
                                  gradient_sums<statistic_t<T>>* sums, workspace scratch, cudaStream_t stream) {
  return batch_norm_backward_reduce<Layout>(args, sums, identity{}, scratch, stream);
}

/// Writes dx and dresidual, given the sums of all the parts.
template <class Layout = any_layout, class T, class Parameter, class Activation>
status batch_norm_backward_apply(const batch_norm_backward_args<T, Parameter>& args,
                                 const shared_sums<statistic_t<T>>& whole, const Activation& activation,
                                 workspace scratch, cudaStream_t stream) {
  return detail::run_norm<Layout, T, detail::norm_kind::batch, true>(detail::lower_backward_apply(args, whole),
                                                                     activation, scratch, stream);
}

template <class Layout = any_layout, class T, class Parameter>
status batch_norm_backward_apply(const batch_norm_backward_args<T, Parameter>& args,
                                 const shared_sums<statistic_t<T>>& whole, workspace scratch, cudaStream_t stream) {
  return batch_norm_backward_apply<Layout>(args, whole, identity{}, scratch, stream);
}

NORMSHIFT_END_LAUNCHERS
NORMSHIFT_END_NAMESPACE
