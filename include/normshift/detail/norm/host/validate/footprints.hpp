// Lists all the memory that a norm call touches, to check that nothing it writes overlaps anything else.
#pragma once

#include "../../../host/footprints.hpp"
#include "sizes.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline const char* name_of_plane_sum(const norm_request& request, int kind) {
  return request.backward ? plane_sum_names[kind] : "plane_mean";
}

inline void add_written_statistics(footprints& memory, const domain_statistics& statistics, int64_t bytes) {
  memory.array("rstd", memory_use::write, statistics.rstd, bytes);
  memory.array("running_mean", memory_use::write, statistics.running_mean, bytes);
  memory.array("running_var", memory_use::write, statistics.running_var, bytes);
}

inline void add_statistics(footprints& memory, const norm_request& request) {
  const domain_statistics& statistics = request.statistics;
  const int64_t bytes = statistic_count(request) * statistic_bytes(request.element_bytes);
  // A call that normalises with the running mean saves that very value, so it may as well save it there.
  const void* const used_mean = request.frozen ? statistics.given_mean : statistics.running_mean;
  if (!request.moving || statistics.mean != used_mean) memory.array("mean", memory_use::write, statistics.mean, bytes);
  add_written_statistics(memory, statistics, bytes);
  memory.array(request.backward ? "sums" : "local", memory_use::write, statistics.totals,
               (request.backward ? 2 : 3) * bytes);
  memory.array(request.moving ? "running_mean" : "mean", memory_use::read, statistics.given_mean, bytes);
  memory.array("rstd", memory_use::read, statistics.given_rstd, bytes);
  memory.array("running_var", memory_use::read, statistics.given_variance, bytes);
  if (request.frozen) return;
  memory.array("whole.sums", memory_use::read, statistics.given_sums, 2 * bytes * statistics.given_parts);
  memory.array("whole.merged", memory_use::read, statistics.given_moments, 3 * bytes);
}

/// Everything else about the request must be valid. `scratch` is the part of the workspace that the call may use.
inline void check_footprints(argument_checker& check, const norm_request& request, const workspace& scratch) {
  const int bytes = request.element_bytes;
  const int64_t channels = request.x().sizes[1];
  footprints memory;
  memory.array("workspace", memory_use::write, scratch.data, static_cast<int64_t>(scratch.bytes));
  for (const int which : request.touched()) {
    memory.tensor(request.name_of(which), request.writes(which) ? memory_use::write : memory_use::read,
                  request.part_of(which), request.bytes_of(which));
  }
  memory.lone_tensor("cache", memory_use::read, request.cache, bytes);
  memory.lone_tensor("next_cache", memory_use::write, request.next_cache, bytes);
  memory.array("converted_y.device_scale", memory_use::read, request.conversion.device_scale, sizeof(float));
  memory.array("converted_y.amax", memory_use::write, request.conversion.amax, sizeof(float));
  if (request.relu_mask != nullptr) {
    memory.array("relu_mask", request.backward ? memory_use::read : memory_use::write, request.relu_mask,
                 static_cast<int64_t>(mask_bytes(request.x(), bytes)));
  }

  const int64_t parameter_bytes = channels * (request.channels.float_parameters ? 4 : bytes);
  memory.array("gamma", memory_use::read, request.channels.gamma, parameter_bytes);
  memory.array("beta", memory_use::read, request.channels.beta, parameter_bytes);
  memory.array("dgamma", memory_use::write, request.gradients.dgamma, parameter_bytes);
  memory.array("dbeta", memory_use::write, request.gradients.dbeta, parameter_bytes);
  const auto matrix = [&](const char* name, memory_use use, const auto& view) {
    memory.matrix(name, use, view.data, request.samples(), view.row_stride, channels, bytes);
  };
  for (int i = 0; i < stage_matrices::size; ++i)
    matrix(names_of<stage_matrices>[i], memory_use::read, request.channels.matrices[i]);
  for (int i = 0; i < plane_sum_kinds; ++i)
    matrix(name_of_plane_sum(request, i), memory_use::write, request.gradients.plane_sums[i]);
  add_statistics(memory, request);
  memory.require_apart(check);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
