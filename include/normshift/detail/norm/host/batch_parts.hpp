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

/// `request` narrowed to these samples.
inline norm_request part_of_batch(norm_request request, int64_t first, int64_t samples) {
  const int64_t element = request.element_bytes;
  const int64_t statistics = request.groups * statistic_bytes(request.element_bytes);
  const auto skip = [first](auto*& pointer, int64_t sample_bytes) {
    if (pointer != nullptr) pointer = const_cast<char*>(static_cast<const char*>(pointer)) + first * sample_bytes;
  };
  request.part.is_first = first == 0;
  request.part.is_last = first + samples == request.x().sizes[0];
  if (request.relu_mask != nullptr) request.relu_mask += first * request.x().strides[0] * element / pack_bytes;
  for (int which = 0; which < operand_count; ++which) {
    untyped_view& view = request.operands[which];
    if (request.touches(which)) skip(view.data, view.desc.strides[0] * element);
    view.desc.sizes[0] = samples;
  }
  for (auto* matrix : {&request.channels.bias, &request.channels.scale, &request.channels.shift})
    skip(matrix->data, matrix->row_stride * element);
  for (auto* matrix : {&request.gradients.dbias, &request.gradients.dscale, &request.gradients.dshift})
    skip(matrix->data, matrix->row_stride * element);
  domain_statistics& given = request.statistics;
  skip(given.given_mean, statistics);
  skip(given.given_rstd, statistics);
  skip(given.totals, 2 * statistics);
  skip(given.given_sums, 2 * statistics);
  skip(given.given_moments, 3 * statistics);
  return request;
}

/// Calls `run(part, its_workspace)` for each, and stops at a status that is not ok. There must be several.
template <class Run>
status for_each_batch_part(const norm_request& request, const workspace& scratch, Run run) {
  const int64_t samples = request.x().sizes[0];
  const int64_t at_once = samples_at_once(request);
  const int64_t channels = request.x().sizes[1];
  char* const carry = aligned_start(scratch);
  const auto carry_bytes =
      static_cast<std::size_t>(carry - static_cast<char*>(scratch.data) +
                               folded_rows(channels) * channels * 2 * statistic_bytes(request.element_bytes));
  const workspace rest = {static_cast<char*>(scratch.data) + carry_bytes, scratch.bytes - carry_bytes};
  for (int64_t first = 0; first < samples; first += at_once) {
    norm_request part = part_of_batch(request, first, (std::min)(at_once, samples - first));
    part.part.carry = reinterpret_cast<uint64_t*>(carry);
    if (status result = run(part, rest); !result.ok()) return result;
  }
  if (plan_report* report = request.options.report) report->workspace_bytes += carry_bytes;
  return {};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
