// Launches the kernel that writes the border of a padded y.
#pragma once

#include "../../../host/diagnostics.cuh"
#include "../../device/border_kernel.cuh"
#include "../plan/padding.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_BEGIN_LAUNCHERS

/// The request must be a valid forward with padding.
template <class T>
status write_border(const norm_request& request, bool has_row_ends, cudaStream_t stream) {
  if (!request.touches(result_operand) || element_count(request.operands[result_operand].desc) == 0) return {};
  launch_limits limits;
  const runtime_result usable = query_limits<border_kernel<element_bits<T>>>(stream, limits);
  if (usable.error != nullptr) return status_of(usable);
  border_parameters border = make_border_parameters(request, has_row_ends);
  if (border.splits == 0) return {};
  const int64_t threads = static_cast<int64_t>(border.plane_threads.value) * border.splits;
  return status_of(launch(border_kernel<element_bits<T>>,
                          {(std::min)(ceil_div(threads, border_threads), int32_limit), border_threads}, stream,
                          border));
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
