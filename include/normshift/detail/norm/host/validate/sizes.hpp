// How much workspace, and how many statistics, a norm call has.
#pragma once

#include "../../../core/workspace_bound.hpp"
#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The workspace that the caller has to provide for this request.
NORMSHIFT_OUT_OF_LINE inline std::size_t workspace_bound(const norm_request& request) {
  if (!request.backward && !request.reduces() && !request.has_plane_mean()) return 0;
  if (request.batch_norm) return batch_norm_workspace_bound(request.x(), request.element_bytes);
  return group_norm_workspace_bound(request.x(), request.sample_axes, request.groups, request.element_bytes,
                                    request.backward);
}

/// What its tiles may use, if they take the whole batch at once.
inline std::size_t tile_workspace_bound(const norm_request& request) {
  if (request.batch_norm || !request.backward) return workspace_bound(request);
  return group_norm_tile_bound(request.x(), request.groups, request.element_bytes, true);
}

/// N * G or C. The sizes and `groups` must be valid.
inline int64_t statistic_count(const norm_request& request) {
  const tensor_desc& x = request.x();
  return request.batch_norm || x.sizes[1] == 0 ? x.sizes[1] : request.samples() * request.groups;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
