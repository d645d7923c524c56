// Arguments of the shift calls, and what a pattern is asked and answers. Needs no CUDA.
#pragma once

#include "norm_types.hpp"

NORMSHIFT_BEGIN_NAMESPACE

inline constexpr int max_spatial_axes = max_rank - 2;

/// What a pattern is told about the tensor.
struct shift_domain {
  std::int64_t channels = 0;
  int spatial_axes = 0; ///< 1 to 3.
};

/// Where a channel reads from: y[p] = x[p + offset]. One entry for each spatial axis of the tensor, in its order.
struct shift_offset {
  std::int64_t along[max_spatial_axes] = {};
};

/// What a pattern may tell the host, which cannot call it. A wrong hint costs speed, never correctness.
struct shift_hint {
  /// How far channels move on each axis. In channels-last, tiles of the last two axes with a halo this wide go through
  /// shared memory. Leave it 0 if long runs of channels share an offset, as they then need no halo.
  shift_offset reach = {};
};

/// y[n, c, p] = act(x[n, c, p + offset(c)]), and 0 where that lies outside. Rank 3 to 5.
template <class T>
struct shift_forward_args {
  tensor_view<const T> x = {};
  tensor_view<T> y = {};     ///< Must not overlap `x`.
  bool prepare_only = false; ///< As in `options`.
};

/// A norm whose statistics are known, for a shift to apply to x before its activation.
template <class T, class Parameter = T>
struct known_norm {
  const statistic_t<T>* mean = nullptr; ///< [N, G], or [C] for a batch norm.
  const statistic_t<T>* rstd = nullptr;
  const Parameter* gamma = nullptr; ///< [C]
  const Parameter* beta = nullptr;
  std::int64_t groups = 0;                  ///< 0 for a batch norm.
  const statistic_t<T>* variance = nullptr; ///< In place of `rstd`, as a batch norm has it in inference.
  double epsilon = 1e-5;                    ///< Read only with `variance`.
};

/// dx[n, c, p] = dy[n, c, p - offset(c)] * act'(x[n, c, p]), and 0 where that lies outside.
template <class T>
struct shift_backward_args {
  tensor_view<const T> dy = {};
  tensor_view<T> dx = {};      ///< Must not overlap `dy` or `x`.
  tensor_view<const T> x = {}; ///< Needed only with an activation.
  bool prepare_only = false;
};

/// Shift needs no workspace. These are for code that treats all calls alike.
template <class T>
std::size_t workspace_bytes(const shift_forward_args<T>& /*args*/) {
  return 0;
}

template <class T>
std::size_t workspace_bytes(const shift_backward_args<T>& /*args*/) {
  return 0;
}

NORMSHIFT_END_NAMESPACE
