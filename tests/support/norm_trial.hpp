// A case made real: its tensors on the device, the calls that use them, and the check of what comes out.
#pragma once

#include "chooser.hpp"
#include "norm_reference.hpp"

#include <array>
#include <atomic>

namespace support {

/// Those that a case does not want stay empty.
struct norm_tensors {
  device_tensor x, residual, gamma, beta, bias, scale, shift;
  device_tensor y, mean, rstd, running_mean, running_var, mask;
  device_tensor skip, sum, given_sum, dy2, dsum;
  device_tensor dy, given_mean, given_rstd;
  device_tensor dx, dresidual, dgamma, dbeta, dbias, dscale, dshift;
  device_tensor scale_map, shift_map, dscale_map, dshift_map, cache, next_cache, y_scale, amax, plane_mean;
  device_tensor x_first, x_second, dx_first, dx_second; ///< These take the place of x and dx.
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

  [[nodiscard]] std::vector<std::vector<char>> output_bytes() const;

  [[nodiscard]] harness::norm_call forward_call() const;
  [[nodiscard]] harness::norm_call backward_call() const;
  [[nodiscard]] const norm_tensors& tensors() const { return tensors_; }
  [[nodiscard]] const norm_inputs& inputs() const { return inputs_; }
  [[nodiscard]] const forward_results& exact_forward() const { return forward_; }
  [[nodiscard]] const backward_results& exact_backward() const { return backward_; }

  ns::plan_report forward_plan, backward_plan;

private:
  void allocate();
  void allocate_chain();
  void load_chain(chooser& choose);
  [[nodiscard]] std::string verify_y(tolerance allowed) const;
  values draw_gradient(const device_tensor& dy, chooser& choose) const;
  /// The output that starts as a copy of x in place, since backward still needs x.
  [[nodiscard]] const device_tensor& replacing_x() const { return test_.sum ? tensors_.sum : tensors_.y; }
  ns::status invoke_reported(harness::norm_call call);
  ns::status launch_split();
  [[nodiscard]] std::string check_workspaces() const;
  [[nodiscard]] harness::norm_call call_with(const decltype(harness::norm_call::args)& args, bool backward) const;
  template <class Args>
  [[nodiscard]] Args forward_args() const;
  template <class Use>
  [[nodiscard]] auto with_forward_args(Use use) const;

  norm_case test_;
  cudaStream_t stream_;
  norm_tensors tensors_;
  device_tensor local_moments_, merged_moments_, local_sums_; // For the split phases.
  // For forward and for backward: the workspace, and the most of it that any of their plans has laid out.
  std::array<harness::device_memory, 2> workspace_memory_;
  std::array<ns::workspace, 2> workspaces_;
  std::array<std::size_t, 2> planned_bytes_ = {};
  norm_inputs inputs_;
  forward_results forward_;
  backward_results backward_;
};

/// Runs a case. Empty if it passes, otherwise what went wrong and on which plans.
std::string check(const norm_case& test, cudaStream_t stream = nullptr);

/// By `schedule`: how many cases asked for it, and how many of those had no plan.
struct schedule_tally {
  std::array<std::atomic<int>, 5> asked = {}, refused = {};

  /// Empty if each schedule that was asked for ran in at least this share of its cases.
  [[nodiscard]] std::string shortfalls(std::initializer_list<ns::schedule> schedules, double share) const;
};

/// As `check`, except that a forced schedule that has no plan is counted, and gives way to the planner's choice.
std::string check_any_schedule(norm_case test, schedule_tally& tally, cudaStream_t stream = nullptr);

} // namespace support
