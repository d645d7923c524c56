// The last form of a call: its kernels' parameters.
#pragma once

#include "../plan/plan_call.hpp"
#include "small_arrays.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline norm_tiling make_tiling(const norm_problem& problem, const norm_plan& plan) {
  norm_tiling tiling;
  tiling.team_size = make_divisor<uint32_t>(plan.team_size());
  tiling.column_splits = make_divisor<uint32_t>(plan.column_splits);
  tiling.neighbours = make_divisor<uint32_t>(problem.has(feature::row_major) ? plan.threads_across : plan.threads_down);
  if (problem.walker != walker_kind::strided) tiling.sample_columns = make_divisor<uint32_t>(problem.sample_columns);
  tiling.threads_across = plan.threads_across;
  tiling.threads_down = plan.threads_down;
  tiling.threads = plan.threads();
  tiling.fewest_steps = static_cast<int>(problem.rows / plan.row_step());
  return tiling;
}

template <class Index>
norm_extents<Index> make_extents(const norm_problem& problem, const norm_plan& plan) {
  return {static_cast<Index>(problem.columns),
          static_cast<Index>(plan.slice_domains * problem.domain_columns * problem.joined_pixels),
          static_cast<Index>(problem.rows % plan.row_step()), static_cast<Index>(plan.row_step())};
}

template <class Index>
norm_slicing<Index> make_slicing(const norm_problem& problem, const norm_plan& plan) {
  return {static_cast<Index>(problem.domains), static_cast<Index>(plan.slices), plan.teams, plan.slice_domains};
}

/// The strided walker has no use for this.
NORMSHIFT_OUT_OF_LINE inline packed_layout make_packed_layout(const operand_layout& layout, const norm_problem& problem,
                                                              const norm_plan& plan) {
  if (layout.base == nullptr) return {};
  const int64_t row_packs = problem.walker == walker_kind::planes
                                ? layout.row_strides[1] / pack_bytes - problem.run_rows
                                : layout.row_strides[0] / pack_bytes;
  const auto row_stride = static_cast<uint32_t>(row_packs);
  return {layout.base - pack_lead(layout.base), static_cast<uint32_t>(layout.sample_stride / problem.element_bytes),
          static_cast<uint32_t>(layout.column_stride / problem.element_bytes), row_stride,
          row_stride * static_cast<uint32_t>(plan.row_step())};
}

inline void describe_operands(const norm_geometry& geometry, const norm_plan& plan, norm_parameters& parameters) {
  const auto packed = [&](int which) {
    return make_packed_layout(geometry.matrix.operands[which], geometry.problem, plan);
  };
  parameters.x = packed(x_operand);
  parameters.result = packed(result_operand);
  parameters.dy = packed(dy_operand);
  if (const operand_layout& dy = geometry.matrix.broadcast_dy; dy.base != nullptr) {
    const auto elements = [&](int64_t bytes) { return static_cast<uint32_t>(bytes / geometry.problem.element_bytes); };
    parameters.dy = {dy.base, elements(dy.sample_stride), elements(dy.column_stride), elements(dy.row_strides[1]), 0};
  }
  parameters.mask = mask_of(*geometry.request);
  parameters.conversion = geometry.request->conversion;
  parameters.join = geometry.request->join;
  parameters.joins_sum = geometry.request->is_in_dx_parts(sum_operand) ? 1 : 0;
}

/// The gaps and the end of a view.
NORMSHIFT_COLD inline void describe_view(const norm_geometry& geometry, int which, packed_record& record) {
  const norm_matrix& matrix = geometry.matrix;
  const int64_t* const strides = matrix.operands[which].row_strides;
  for (int axis = 0; axis + 1 < matrix.row_axes; ++axis)
    record.gaps[axis] =
        static_cast<uint32_t>((strides[axis + 1] - strides[axis] * matrix.row_sizes[axis]) / pack_bytes);
  if (const sample_gaps* gaps = geometry.request->gaps)
    record.gaps[0] = static_cast<uint32_t>(gaps->bytes[which] / pack_bytes);
  if (matrix.operands[which].base == nullptr) return;
  const char* const end = matrix.operands[which].base + span_bytes(*geometry.request, which);
  if (is_pack_aligned(end)) return;
  record.last_pack = end - pack_lead(end);
  record.last_bytes = static_cast<uint32_t>(pack_lead(end));
}

inline void describe_walk(const planned_call& call, stage_set possible, norm_parameters& /*parameters*/,
                          packed_record* records) {
  const norm_geometry& geometry = call.geometry;
  const norm_problem& problem = geometry.problem;
  fill_records(*geometry.request, possible, records, [&](int which) {
    packed_record record;
    if (which >= first_rare_operand)
      record = {make_packed_layout(geometry.matrix.operands[which], problem, call.plan),
                ring_offset(problem, call.plan, which)};
    if (problem.has(transposition_of(which)) && problem.access_of(which) == operand_access::written)
      record.ring = staging_offset(problem, call.plan) + staging_bytes(problem, call.plan, which);
    if (problem.has(feature::row_gaps | feature::sample_gaps | feature::skewed_planes))
      describe_view(geometry, which, record);
    if (geometry.request->upsamples()) {
      const operand_layout& layout = geometry.matrix.operands[which];
      record.repeats = layout.repeats;
      for (int axis = 1; axis < max_row_axes; ++axis)
        record.gaps[axis - 1] = static_cast<uint32_t>(layout.row_strides[axis] / pack_bytes);
    }
    return record;
  });
}

inline void describe_packed_walk(const norm_geometry& geometry, const norm_plan& plan, norm_parameters& parameters) {
  const norm_matrix& matrix = geometry.matrix;
  const norm_problem& problem = geometry.problem;
  parameters.extents = make_extents<int>(problem, plan);
  parameters.slicing = make_slicing<int>(problem, plan);
  if (problem.walker == walker_kind::planes)
    parameters.plane = {static_cast<int>(matrix.row_sizes[0]), make_divisor<uint32_t>(problem.run_rows)};
  if (problem.has(feature::skewed_planes)) {
    const operand_layout& x = matrix.operands[x_operand];
    parameters.skew = {static_cast<uint32_t>(pack_lead(x.base) / problem.element_bytes),
                       static_cast<uint32_t>(x.row_strides[1] % pack_bytes / problem.element_bytes)};
  }
  int64_t rows = 1;
  for (int axis = 0; problem.has(feature::row_gaps) && axis + 1 < matrix.row_axes; ++axis)
    parameters.gap_rows[axis] = make_divisor<uint32_t>(rows *= matrix.row_sizes[axis]);
  for (int axis = 0; geometry.request->upsamples() && axis + 1 < max_row_axes; ++axis)
    parameters.gap_rows[axis] = make_divisor<uint32_t>(matrix.row_sizes[axis]);
  if (const sample_gaps* gaps = geometry.request->gaps) parameters.gap_rows[0] = make_divisor<uint32_t>(gaps->samples);
  if (problem.walker == walker_kind::transposing)
    parameters.column_lines = make_divisor<uint32_t>(plan.threads_down / problem.step_elements);
  parameters.channels.channel_columns = make_divisor<uint32_t>(matrix.channel_columns);
  if (matrix.joined_pixels == 1) return;
  const int64_t pixel_columns = matrix.sample_columns / matrix.joined_pixels;
  parameters.channels.pixel_columns = make_divisor<uint32_t>(pixel_columns);
  parameters.channels.pixel_lanes_log2 =
      (std::min)(floor_log2(matrix.joined_pixels), domain_job(problem, plan).subwarp_log2);
  parameters.last_row = {static_cast<uint32_t>(matrix.rows - 1),
                         static_cast<int>(matrix.sample_columns - matrix.missing_pixels * pixel_columns)};
}

NORMSHIFT_COLD inline void describe_walk(const planned_call& call, stage_set possible, strided_parameters& parameters,
                                         strided_record* records) {
  const norm_geometry& geometry = call.geometry;
  const norm_plan& plan = call.plan;
  strided_layout& layout = parameters.strided;
  const norm_matrix& matrix = geometry.matrix;
  const norm_problem& problem = geometry.problem;
  layout.extents = make_extents<int64_t>(problem, plan);
  layout.slicing = make_slicing<int64_t>(problem, plan);
  layout.sample_columns = make_divisor<uint64_t>(problem.sample_columns);
  layout.staging = staging_offset(problem, plan);
  if ((problem.stages & set_of<stages::padding>) != 0) {
    const pending_border& border = *geometry.request->border;
    layout.ends = {static_cast<std::uint16_t>(border.before), static_cast<std::uint16_t>(border.after), border.mode};
  }
  const int along = matrix.line_axis;
  const int64_t lines = ceil_div(matrix.row_sizes[along], problem.step_elements);
  layout.last_valid = (2U << (matrix.row_sizes[along] - 1) % problem.step_elements) - 1;
  if (along == 0) {
    layout.last_line = static_cast<uint32_t>(lines - 1);
  } else {
    layout.first_last_row = static_cast<uint32_t>(problem.rows - problem.rows / lines);
  }
  int longest = 0;
  for (int axis = 0; axis < max_row_axes; ++axis) {
    const int64_t size = axis == along ? lines : matrix.row_sizes[axis];
    if (size > int64_t{1} << 32) longest = axis;
    if (problem.has(feature::wide_rows)) {
      layout.wide_row_sizes[axis] = make_divisor<uint64_t>(size);
    } else {
      layout.row_sizes[axis] = make_divisor<uint32_t>(size);
    }
  }
  fill_records(*geometry.request, possible, records, [&](int which) {
    operand_layout operand = matrix.operands[which];
    if (operand.base == nullptr) return strided_record{};
    int64_t* const strides = operand.row_strides;
    const axis_step within = {strides[along], operand.repeats[along]};
    const axis_step between = within.by_lines(problem.step_elements);
    strides[along] = between.stride;
    operand.repeats.set(along, between.repeat_log2);
    const int64_t steps =
        operand.sample_stride | operand.column_stride | strides[0] | strides[1] | strides[2] | strides[3];
    const line_layout lines_of_operand =
        make_line_layout(operand.base, span_bytes(*geometry.request, which), within.stride, problem.element_bytes,
                         steps | matrix.row_sizes[along] * problem.element_bytes, within.repeat_log2);
    return strided_record{operand, lines_of_operand, static_cast<uint32_t>(strides[longest]),
                          ring_offset(problem, plan, which)};
  });
}

inline void describe_small_arrays(const norm_geometry& geometry, norm_parameters& parameters) {
  const norm_request& request = *geometry.request;
  parameters.sources = make_column_sources(request);
  parameters.matrices = static_cast<const matrix_sources&>(request.channels);
  parameters.saved = {request.statistics.mean, request.statistics.rstd};
  parameters.gradients = request.gradients;
  parameters.statistics = request.statistics;
  if (request.frozen || geometry.matrix.rows == 0) parameters.statistics.given_sums = nullptr;
  parameters.constants = make_domain_constants(request, geometry.matrix.domain_size());
}

inline void describe_reductions(const norm_problem& problem, const norm_plan& plan, norm_parameters& parameters) {
  if (problem.has(feature::sums_columns))
    parameters.column_sums = {column_job(problem, plan).subwarp_log2, spare_threads(problem, plan)};
  if (!problem.has(feature::reduces)) return;
  const subwarp_job team = team_job(problem, plan);
  parameters.reduction = {static_cast<std::uint16_t>(partial_pitch(problem, plan)),
                          static_cast<std::uint8_t>(domain_job(problem, plan).subwarp_log2),
                          static_cast<std::uint8_t>(team.subwarp_log2), static_cast<int>(team.items)};
}

inline final_sum_work make_final_sum_work(const tensor_desc& x, const final_sum_layout& layout, int first_block) {
  final_sum_work work = {layout.workers, first_block, 0, {}, make_divisor<uint64_t>(x.sizes[1])};
  std::copy_n(layout.sums, gradient_kinds, work.sums);
  return work;
}

inline void share_out_workspace(const planned_call& call, const workspace& scratch, norm_parameters& parameters) {
  const norm_geometry& geometry = call.geometry;
  const tensor_desc& x = geometry.request->x();
  const workspace_layout& layout = call.launches.workspace;
  const auto plane_size = static_cast<double>(geometry.matrix.rows * geometry.matrix.joined_pixels);
  parameters.partials.plane_size = make_real_constant(plane_size, geometry.problem.element_bytes);
  if (layout.bytes == 0) return;
  char* const aligned = aligned_start(scratch);
  parameters.messages = reinterpret_cast<uint64_t*>(aligned + layout.messages);
  parameters.patience = call.launches.patience;
  parameters.shared_totals = reinterpret_cast<uint64_t*>(aligned + layout.shared_totals);
  if (layout.final_sums.workers == 0) return;
  parameters.partials.pairs = reinterpret_cast<uint64_t*>(aligned + layout.gradient_partials);
  parameters.partials.split_pairs = x.sizes[0] * x.sizes[1];
  for (int kind = 0; kind < gradient_kinds; ++kind)
    parameters.partials.first_pairs[kind] = layout.final_sums.sums[kind].first_pair;
  parameters.final_sums = make_final_sum_work(x, layout.final_sums, call.launches.first_final_sum_block);
}

inline input_head head_of(const norm_request& request, operand which) {
  if (!request.touches(which) || request.join != 0 || request.bytes_of(which) != request.element_bytes) return {};
  return make_input_head(base_of(request, which), span_bytes(request, which),
                         request.elements() * request.element_bytes);
}

inline blanking_parameters make_blanking(const planned_call& call, const workspace& scratch) {
  const norm_request& request = *call.geometry.request;
  return {reinterpret_cast<uint64_t*>(aligned_start(scratch)), call.launches.blanked_bytes / 8,
          head_of(request, x_operand), head_of(request, dy_operand)};
}

/// All but `needs`, which is each launch's own. `describe_walk` adds what only some builds have.
inline norm_parameters make_parameters(const planned_call& call, const workspace& scratch) {
  const norm_problem& problem = call.geometry.problem;
  const norm_plan& plan = call.plan;
  norm_parameters parameters;
  parameters.tiling = make_tiling(problem, plan);
  parameters.run_columns = make_divisor<uint32_t>(run_columns(problem, plan));
  parameters.depth = plan.depth;
  parameters.stash = plan.stash;
  parameters.next_tile_steps = call.launches.next_tile_steps;
  parameters.first_evicted_step = call.launches.first_evicted_step;
  parameters.shared = lay_out_shared(problem, plan);
  if (problem.walker != walker_kind::strided) describe_packed_walk(call.geometry, plan, parameters);
  describe_operands(call.geometry, plan, parameters);
  describe_small_arrays(call.geometry, parameters);
  describe_reductions(problem, plan, parameters);
  share_out_workspace(call, scratch, parameters);
  return parameters;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
