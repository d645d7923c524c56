// The gradients of a bias, scale or shift that all pixels share, under statistics by pixel. The kernels would give each
// pixel a row of its own, which is as large as x, and autograd would then add those up.
#pragma once

#include "norm_call.hpp"

#include <ATen/ops/cat.h>

namespace normshift_torch {

inline bool is_shared_by_pixels(const Tensor& matrix, const norm_call& call) {
  return call.sample_axes == call.x.dim() - 2 && matrix.defined() && matrix.sym_size(0).maybe_as_int() == 1;
}

/// A bias has the sum of dx.
inline Tensor gradient_of_shared_bias(const Tensor& dx, const Tensor& dx2) {
  std::vector<int64_t> pixels = {0};
  for (int64_t axis = 2; axis < dx.dim(); ++axis) pixels.push_back(axis);
  return (dx2.defined() ? at::cat({dx.sum(pixels), dx2.sum(pixels)}) : dx.sum(pixels)).unsqueeze(0);
}

/// Backward runs with gamma (1 + scale) for gamma, and beta (1 + scale) + shift for beta.
class folded_modulation {
public:
  static bool suits(const norm_call& call, const c10::List<bool>& wanted) {
    const auto is_row = [&](const Tensor& matrix) { return !matrix.defined() || is_shared_by_pixels(matrix, call); };
    return (wanted.get(scale_input) || wanted.get(shift_input)) && is_row(call.scale) && is_row(call.shift);
  }

  /// Changes the operator's `arguments`, and the gradients that it is asked for.
  folded_modulation(const norm_call& call, c10::IValue* arguments, const c10::List<bool>& wanted)
      : inputs_(call.inputs()), wanted_(wanted.vec()), gamma_(widened(call, call.weight, 1)),
        beta_(widened(call, call.bias, 0)), gain_(widened(call, call.scale, 0).add(1)) {
    arguments[weight_input] = gamma_.mul(gain_);
    arguments[bias_input] = widened(call, call.shift, 0).addcmul(beta_, gain_);
    arguments[scale_input] = arguments[shift_input] = c10::IValue();
    for (const input each : {weight_input, bias_input}) wanted.set(each, true);
    for (const input each : {scale_input, shift_input}) wanted.set(each, false);
  }

  void unfold(std::vector<Tensor>& gradients) const {
    const Tensor dgamma = gradients[weight_input];
    const Tensor dbeta = gradients[bias_input];
    const auto give = [&](input which, auto gradient) {
      gradients[which] = wanted_[which] ? gradient().view_symint(inputs_[which].sym_sizes()) : Tensor();
    };
    give(weight_input, [&] { return dgamma.mul(gain_); });
    give(bias_input, [&] { return dbeta.mul(gain_); });
    give(scale_input, [&] { return dgamma.mul(gamma_).addcmul(dbeta, beta_); });
    give(shift_input, [&] { return dbeta.alias(); });
  }

private:
  static Tensor widened(const norm_call& call, const Tensor& row, double otherwise) {
    const at::ScalarType type = statistic_type(call.x);
    return row.defined() ? row.flatten().to(type) : call.x.new_full_symint({call.channels()}, otherwise, type);
  }

  per_input inputs_;
  std::vector<bool> wanted_;
  Tensor gamma_, beta_, gain_;
};

} // namespace normshift_torch
