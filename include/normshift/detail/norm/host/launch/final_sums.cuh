// Launches the kernels that add up the blocks' shares of group norm's gradients.
#pragma once

#include "../../../host/diagnostics.cuh"
#include "../../device/reduce/final_sums.cuh"
#include "tile_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// With `dependent`, the kernel that writes the pairs lets this one start early.
template <class T>
runtime_result launch_final_sums(const norm_request& request, const final_sum_layout& layout, const uint64_t* pairs,
                                 bool dependent, cudaStream_t stream) {
  final_sum_parameters parameters = {make_final_sum_work(request.x(), layout, 0), request.gradients, pairs,
                                     request.channels.float_parameters};
  return launch(final_sums_kernel<T>, final_sums_shape(layout.workers, dependent), stream, parameters);
}

/// Leaves the shares of dgamma and dbeta in a few rows, and `layout` as their final sum needs it. That waits for the
/// last part of a batch.
template <class T>
runtime_result launch_fold(const norm_request& request, final_sum_layout& layout, uint64_t* pairs, bool dependent,
                           cudaStream_t stream) {
  const batch_part& part = request.part;
  final_sum& sum = layout.sums[affine_gradients];
  const int64_t count = sum.items * sum.outputs;
  sum.items = part.carry != nullptr ? folded_rows(sum.outputs) : (std::min)(folded_rows(sum.outputs), sum.items);
  const int64_t outputs = sum.items * sum.outputs;
  fold_parameters parameters = {pairs, part.carry != nullptr ? part.carry : pairs, count,
                                make_divisor<uint64_t>(outputs), !part.is_first};
  sum.first_pair = (parameters.target - pairs) / (statistic_bytes(sizeof(T)) / 4);
  if (!part.is_last) sum.outputs = 0;
  return launch(fold_kernel<statistic_t<T>>, final_sums_shape(outputs, dependent), stream, parameters);
}

/// Group norm of an empty tensor has no plan, yet its gradients are 0.
template <class T>
NORMSHIFT_COLD runtime_result launch_empty_sums(const norm_request& request, cudaStream_t stream) {
  launch_limits limits;
  const runtime_result usable = query_limits<final_sums_kernel<T>>(stream, limits);
  const tensor_desc& x = request.x();
  const channel_gradients& gradients = request.gradients;
  const final_sum_layout layout =
      lay_out_final_sums(x.sizes[0], x.sizes[1], 0, {gradients.of_parameters(), gradients.of_dz(), gradients.of_dx()});
  if (usable.error != nullptr || layout.workers == 0) return usable;
  return launch_final_sums<T>(request, layout, nullptr, false, stream);
}

/// Ends a call of a kernel that keeps its groups in registers, and has been `launched`.
template <class Call>
status with_final_sums(runtime_result launched, [[maybe_unused]] const norm_request& request,
                       [[maybe_unused]] const final_sum_layout& layout, [[maybe_unused]] const uint64_t* pairs,
                       [[maybe_unused]] const launch_limits& limits, [[maybe_unused]] cudaStream_t stream) {
  if constexpr (Call::backward) {
    if (launched.error == nullptr && layout.workers > 0)
      launched = launch_final_sums<typename Call::element>(request, layout, pairs, limits.kernel.dependent_launch != 0,
                                                           stream);
  }
  return status_of(launched);
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
