// Launches the kernels that write the border of y, and that fold the border of dy.
#pragma once

#include "border_parameters.hpp"
#include "kernels.hpp"

#include <optional>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Parameters>
runtime_result launch_on_border(kernel_kind kind, const Parameters& parameters, const norm_kernels& kernels) {
  launch_limits limits;
  const runtime_result usable = kernels.query({kind}, limits);
  const int64_t blocks = (std::min)(ceil_div(parameters.tiling.threads, border_threads), int32_limit);
  launch_shape shape = {blocks, border_threads};
  shape.dependent = kind == kernel_kind::border && limits.kernel.dependent_launch != 0;
  return usable.error != nullptr || blocks == 0 ? usable : kernels.launch(kind, shape, parameters);
}

/// The request must be a valid forward.
inline status write_border(const norm_request& request, bool has_row_ends, const norm_kernels& kernels) {
  if (!request.touches(result_operand) || element_count(request.operands[result_operand].desc) == 0) return {};
  return status_of(launch_on_border(kernel_kind::border, make_border_parameters(request, has_row_ends), kernels));
}

/// Folds dy into dx just ahead of the first launch, so that a call which finds no plan has written nothing.
class folding_kernels final : public norm_kernels {
public:
  folding_kernels(const norm_request& request, const norm_kernels& kernels)
      : norm_kernels(kernels.menu), kernels_(kernels), fold_(make_fold_parameters(request)) {}

  runtime_result query(const kernel_choice& which, launch_limits& limits) const override {
    return kernels_.query(which, limits);
  }
  [[nodiscard]] int tuned_variant(const planner_input& input) const override { return kernels_.tuned_variant(input); }
  status tune(const norm_request& request, const workspace& scratch) const override {
    return kernels_.tune(request, scratch);
  }

  runtime_result launch_bytes(const kernel_choice& which, const launch_shape& shape, const void* arguments,
                              std::size_t bytes) const override {
    runtime_result result;
    if (fold_) result = launch_on_border(kernel_kind::border_fold, *fold_, kernels_);
    fold_.reset();
    return result.error != nullptr ? result : kernels_.launch_bytes(which, shape, arguments, bytes);
  }

private:
  const norm_kernels& kernels_;
  mutable std::optional<border_fold_parameters> fold_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
