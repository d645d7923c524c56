// Works out a kernel's parameters from a request and its plan.
#pragma once

#include "parameters.hpp"

#include <cstring>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Only those that are the same for every launch of the plan.
inline norm_stages make_stages(const norm_request& request, const norm_matrix& matrix, const norm_problem& problem,
                               const norm_plan& plan) {
  const channel_inputs& channels = request.channels;
  const domain_statistics& statistics = request.statistics;
  norm_stages stages = {};
  stages.across = problem.across;
  stages.joined = matrix.copies > 1;
  stages.reshaped = request.batch_norm && matrix.columns != matrix.copies * request.x.desc.sizes[1];
  stages.wide = tile_columns(problem, plan) > plan.threads();
  stages.one_row_part = plan.row_parts == 1;
  stages.batch_norm = request.batch_norm;
  stages.modulated = channels.bias.data != nullptr || channels.scale.data != nullptr || channels.shift.data != nullptr;
  stages.float_parameters = channels.float_parameters;
  stages.own_totals = request.needs_own_totals();
  stages.given_rstd = statistics.given_rstd != nullptr;
  stages.lone_elements = !request.frozen && request.phase == norm_phase::whole && matrix.domain_size() <= 1;
  stages.shrinks_far = statistics.epsilon >= 1e-20 && statistics.totals == nullptr;
  stages.ragged = problem.ragged;
  stages.repeats = plan.teams < slice_count(problem, plan);
  stages.warps_publish = warps_publish(problem, plan);
  stages.clustered = plan.schedule == schedule::cluster;
  stages.relays = relays_totals(plan);
  stages.records_totals =
      statistics.totals != nullptr || statistics.running_mean != nullptr || statistics.running_var != nullptr;
  return stages;
}

inline norm_tiling make_tiling(const norm_problem& problem, const norm_plan& plan) {
  norm_tiling tiling;
  tiling.team_size = make_divisor<uint32_t>(plan.team_size());
  tiling.column_parts = make_divisor<uint32_t>(plan.column_parts);
  tiling.neighbours = make_divisor<uint32_t>(problem.across ? plan.units : plan.lanes);
  if (problem.walker != walker_kind::strided) tiling.sample_columns = make_divisor<uint32_t>(problem.sample_columns);
  tiling.units = plan.units;
  tiling.lanes = plan.lanes;
  tiling.threads = plan.threads();
  tiling.fewest_steps = static_cast<int>(problem.rows / plan.row_step());
  return tiling;
}

template <class Index>
norm_extents<Index> make_extents(const norm_problem& problem, const norm_plan& plan) {
  return {static_cast<Index>(problem.columns),
          static_cast<Index>(plan.slice_domains * problem.domain_columns * problem.copies),
          static_cast<Index>(problem.rows % plan.row_step()), static_cast<Index>(plan.row_step())};
}

template <class Index>
norm_slicing<Index> make_slicing(const norm_problem& problem, const norm_plan& plan) {
  return {static_cast<Index>(problem.domains()), static_cast<Index>(slice_count(problem, plan)), plan.teams,
          plan.slice_domains};
}

inline void describe_packed_walk(const norm_matrix& matrix, const norm_problem& problem, const norm_plan& plan,
                                 norm_parameters& parameters) {
  parameters.extents = make_extents<int>(problem, plan);
  parameters.slicing = make_slicing<int>(problem, plan);
  const bool planes = problem.walker == walker_kind::planes;
  const auto describe = [&](operand which, packed_layout& packed) {
    const operand_layout& layout = matrix.operands[which];
    if (layout.base == nullptr) return;
    packed.sample_stride = static_cast<uint32_t>(layout.sample_stride / problem.element_bytes);
    packed.column_stride = static_cast<uint32_t>(layout.column_stride / problem.element_bytes);
    packed.row_stride = static_cast<uint32_t>(planes ? layout.row_strides[1] / pack_bytes - problem.run_rows
                                                     : layout.row_strides[0] / pack_bytes);
    packed.step_stride = packed.row_stride * static_cast<uint32_t>(plan.row_step());
  };
  describe(x_operand, parameters.x);
  describe(dy_operand, parameters.dy);
  describe(result_operand, parameters.result);
  describe(residual_operand, parameters.residual);
  describe(dresidual_operand, parameters.dresidual);
  parameters.depth = plan.depth;
  if (planes) {
    parameters.plane_packs = make_divisor<uint32_t>(problem.run_rows);
    parameters.plane_elements = static_cast<int>(matrix.row_sizes[0]);
  }
  parameters.channel_columns = make_divisor<uint32_t>(matrix.channel_columns);
  if (matrix.copies > 1) parameters.copy_columns = make_divisor<uint32_t>(matrix.sample_columns / matrix.copies);
}

inline void describe_strided_walk(const norm_matrix& matrix, const norm_problem& problem, const norm_plan& plan,
                                  strided_layout& layout) {
  layout.extents = make_extents<int64_t>(problem, plan);
  layout.slicing = make_slicing<int64_t>(problem, plan);
  layout.sample_columns = make_divisor<uint64_t>(problem.sample_columns);
  layout.row_axes = matrix.row_axes;
  layout.run_elements = matrix.row_sizes[0];
  layout.row_sizes[0] = make_divisor<uint64_t>(problem.run_rows);
  for (int axis = 1; axis + 1 < matrix.row_axes; ++axis) {
    layout.row_sizes[axis] = make_divisor<uint64_t>(matrix.row_sizes[axis]);
  }
  for (int which = 0; which < operand_count; ++which) {
    layout.operands[which] = matrix.operands[which];
    layout.element_spacings[which] = static_cast<uint64_t>(problem.run_rows * matrix.operands[which].row_strides[0]);
  }
}

inline column_sources make_sources(const norm_request& request) {
  const domain_statistics& statistics = request.statistics;
  if (!request.backward && request.needs_own_totals())
    return {request.channels.gamma, request.channels.beta, statistics.running_mean, statistics.running_var};
  return {request.channels.gamma, request.channels.beta, statistics.given_mean,
          statistics.given_rstd != nullptr ? statistics.given_rstd : statistics.given_variance};
}

inline norm_folds make_folds(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.reduces) return {};
  const crew_job team = team_job(problem, plan);
  return {kind_of_units(problem), deposit_pitch(problem, plan), domain_job(problem, plan).crew_log2, team.crew_log2,
          static_cast<int>(team.items)};
}

inline real_constant make_real_constant(double value, int element_bytes) {
  real_constant constant;
  if (statistic_bytes(element_bytes) == sizeof value) {
    std::memcpy(&constant.bits, &value, sizeof value);
  } else {
    const auto narrow = static_cast<float>(value);
    std::memcpy(&constant.bits, &narrow, sizeof narrow);
  }
  return constant;
}

inline domain_constants make_domain_constants(const norm_request& request, int64_t size) {
  const auto weight = [&](int64_t count) {
    return make_real_constant(size > 1 ? 1 / static_cast<double>(count) : 0, request.element_bytes);
  };
  return {make_real_constant(request.statistics.epsilon, request.element_bytes), weight(size),
          weight(request.statistics.variance == variance_kind::unbiased ? size - 1 : size)};
}

inline finishing_work make_finishing_work(const tensor_desc& x, const pending_layout& layout) {
  return {layout.workers(), 0, layout, make_divisor<uint64_t>(x.sizes[1])};
}

inline void share_out_workspace(const tensor_desc& x, const norm_problem& problem, const norm_plan& plan,
                                const workspace& scratch, norm_parameters& parameters) {
  const workspace_layout layout = lay_out_workspace(problem, plan);
  if (layout.bytes == 0) return;
  const auto misalignment = reinterpret_cast<std::uintptr_t>(scratch.data) % workspace_alignment;
  char* const aligned = static_cast<char*>(scratch.data) + (workspace_alignment - misalignment) % workspace_alignment;
  parameters.mailbox = reinterpret_cast<uint64_t*>(aligned);
  parameters.relayed_totals = reinterpret_cast<uint64_t*>(aligned + layout.relayed_totals);
  if (!problem.column_sums()) return;
  const pending_layout pending = lay_out_pending(problem, plan);
  parameters.pending.pairs = reinterpret_cast<uint64_t*>(aligned + layout.pending);
  parameters.pending.count = pending.pairs();
  parameters.pending.part_pairs = x.sizes[0] * x.sizes[1];
  for (int kind = 0; kind < pending_kinds; ++kind) parameters.pending.first_pairs[kind] = pending.sums[kind].first_pair;
  parameters.finishing = make_finishing_work(x, pending);
}

inline norm_parameters make_parameters(const norm_request& request, const norm_matrix& matrix,
                                       const norm_problem& problem, const norm_plan& plan, const workspace& scratch) {
  norm_parameters parameters;
  parameters.stages = make_stages(request, matrix, problem, plan);
  parameters.tiling = make_tiling(problem, plan);
  parameters.run_columns = make_divisor<uint32_t>(run_columns(problem, plan));
  parameters.folds = make_folds(problem, plan);
  if (problem.column_sums())
    parameters.column_sums = {column_job(problem, plan).crew_log2, spare_threads(problem, plan)};
  parameters.shared = lay_out_shared(problem, plan);
  if (problem.walker == walker_kind::strided) {
    describe_strided_walk(matrix, problem, plan, parameters.strided);
  } else {
    describe_packed_walk(matrix, problem, plan, parameters);
  }
  parameters.x.base = matrix.operands[x_operand].base;
  parameters.dy.base = matrix.operands[dy_operand].base;
  parameters.result.base = matrix.operands[result_operand].base;
  parameters.residual.base = matrix.operands[residual_operand].base;
  parameters.dresidual.base = matrix.operands[dresidual_operand].base;
  parameters.relu_mask = const_cast<std::uint8_t*>(request.relu_mask); // Only forward writes it.
  parameters.residual_mode = request.residual_mode;

  parameters.sources = make_sources(request);
  parameters.modulation = {request.channels.bias, request.channels.scale, request.channels.shift};
  parameters.saved_mean = request.statistics.mean;
  parameters.saved_rstd = request.statistics.rstd;
  parameters.statistics = request.statistics;
  parameters.gradients = request.gradients;
  parameters.has_given_sums = request.statistics.given_sums != nullptr && !request.frozen && matrix.rows > 0;
  parameters.constants = make_domain_constants(request, matrix.domain_size());
  parameters.pending.plane_size =
      make_real_constant(static_cast<double>(matrix.rows * matrix.copies), request.element_bytes);
  share_out_workspace(request.x.desc, problem, plan, scratch, parameters);
  return parameters;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
