// Group norm's backward over a part of its batch at a time. Tiles leave a share of dgamma and dbeta for each plane,
// which for tiny planes is more than x itself. So parts take turns in a smaller workspace, and carry their sums over.
#pragma once

#include "workspace_layout.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// All of them, unless the caller's workspace is too small for that.
inline int64_t samples_at_once(const norm_request& request) {
  const tensor_desc& x = request.x();
  if (workspace_bound(request) >= tile_workspace_bound(request)) return x.sizes[0];
  const int64_t bytes = sample_workspace_bytes(x, request.groups, request.element_bytes);
  return (std::min)(x.sizes[0],
                    room_for_samples(x, request.groups, request.element_bytes) / bytes / part_multiple * part_multiple);
}

template <class Void>
void advance(Void*& pointer, int64_t bytes) {
  if (pointer != nullptr) pointer = const_cast<char*>(static_cast<const char*>(pointer)) + bytes;
}

/// Moves the small arrays on to this sample.
inline void skip_samples(norm_request& request, int64_t first) {
  const int64_t element = request.element_bytes;
  for (auto& matrix : request.channels.matrices) advance(matrix.data, first * matrix.row_stride * element);
  for (auto& matrix : request.gradients.plane_sums) advance(matrix.data, first * matrix.row_stride * element);
  domain_statistics& own = request.statistics;
  const int64_t bytes = first * request.groups * statistic_bytes(request.element_bytes);
  for (auto* array : {&own.mean, &own.rstd, &own.running_mean, &own.running_var}) advance(*array, bytes);
  for (auto* array : {&own.given_mean, &own.given_rstd, &own.given_variance}) advance(*array, bytes);
  advance(own.totals, (request.backward ? 2 : 3) * bytes);
  advance(own.given_sums, 2 * bytes);
  advance(own.given_moments, 3 * bytes);
}

/// `request` narrowed to these samples.
NORMSHIFT_COLD inline norm_request part_of_batch(norm_request request, int64_t first, int64_t samples) {
  const int64_t element = request.element_bytes;
  request.part.is_first &= first == 0;
  request.part.is_last &= first + samples == request.x().sizes[0];
  if (request.relu_mask != nullptr) request.relu_mask += first * request.x().strides[0] * element / pack_bytes;
  for (int which = 0; which < operand_count; ++which) {
    untyped_view& view = request.operands[which];
    if (request.touches(which)) advance(view.data, first * view.desc.strides[0] * element);
    view.desc.sizes[0] = samples;
  }
  skip_samples(request, first);
  return request;
}

/// Calls `run(rest_of_workspace)` once a backward has its carry. That may already be so, in a part of a part.
template <class Run>
status with_carry(norm_request& request, const workspace& scratch, Run run) {
  if (!request.backward || request.part.carry != nullptr) return run(scratch);
  const int64_t channels = request.x().sizes[1];
  char* const carry = aligned_start(scratch);
  const auto bytes =
      static_cast<std::size_t>(carry - static_cast<char*>(scratch.data) +
                               folded_rows(channels) * channels * 2 * statistic_bytes(request.element_bytes));
  request.part.carry = reinterpret_cast<uint64_t*>(carry);
  const status result = run(workspace{static_cast<char*>(scratch.data) + bytes, scratch.bytes - bytes});
  if (plan_report* report = request.options.report) report->workspace_bytes += bytes;
  return result;
}

/// Calls `run(part, its_workspace)` for each, and stops at a status that is not ok. There must be several.
template <class Run>
NORMSHIFT_COLD status for_each_batch_part(norm_request request, const workspace& scratch, Run run) {
  const int64_t samples = request.x().sizes[0];
  const int64_t at_once = samples_at_once(request);
  return with_carry(request, scratch, [&](const workspace& rest) {
    status result;
    for (int64_t first = 0; first < samples && result.ok(); first += at_once)
      result = run(part_of_batch(request, first, (std::min)(at_once, samples - first)), rest);
    return result;
  });
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
