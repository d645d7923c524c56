// A case made real: its tensors on the device, the calls that use them, and the check of what comes out.
#pragma once

#include "norm_reference.hpp"

namespace support {

/// Those that a case does not want stay empty.
struct norm_tensors {
  device_tensor x, residual, gamma, beta, bias, scale, shift;
  device_tensor y, mean, rstd, running_mean, running_var, mask;
  device_tensor dy, given_mean, given_rstd;
  device_tensor dx, dresidual, dgamma, dbeta, dbias, dscale, dshift;
};

class norm_trial {
public:
  explicit norm_trial(norm_case test, cudaStream_t stream = nullptr);

  /// Draws new inputs, and fills the outputs and the workspace with garbage.
  void load(std::uint64_t seed);
  /// Queues forward and then backward, and does nothing else, so that it can be captured.
  ns::status launch();
  /// Waits for the stream. Empty if all is as the reference says.
  [[nodiscard]] std::string verify() const;

  [[nodiscard]] harness::norm_call forward_call() const;
  [[nodiscard]] harness::norm_call backward_call() const;
  [[nodiscard]] const norm_tensors& tensors() const { return tensors_; }
  [[nodiscard]] const norm_inputs& inputs() const { return inputs_; }
  [[nodiscard]] const forward_results& exact_forward() const { return forward_; }

  ns::plan_report forward_plan, backward_plan;

private:
  void allocate();
  ns::status launch_split();
  template <class Args>
  [[nodiscard]] harness::norm_call call_with(Args args) const;

  norm_case test_;
  cudaStream_t stream_;
  norm_tensors tensors_;
  device_tensor local_moments_, merged_moments_, local_sums_; // For the split phases.
  harness::device_memory workspace_memory_;
  ns::workspace workspace_;
  norm_inputs inputs_;
  forward_results forward_;
  backward_results backward_;
};

/// Runs a case. Empty if it passes, otherwise what went wrong and on which plans.
std::string check(const norm_case& test, cudaStream_t stream = nullptr);

/// The same, except that a forced schedule that has no plan for the case gives way to the planner's choice.
std::string check_any_schedule(norm_case test, cudaStream_t stream = nullptr);

} // namespace support
