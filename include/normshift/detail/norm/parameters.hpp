// What the host tells a norm kernel, and how it works that out from a plan.
#pragma once

#include "../plan/norm_plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A plan in the form that threads need, with every division prepared.
struct norm_tiling {
  int64_t slices = 0;
  int64_t domains = 0;
  int64_t domain_columns = 0;
  int64_t longer_lanes = 0; ///< Threads that start above this row take one step more than `fewest_steps`.
  int64_t row_step = 0;
  divisor<uint32_t> sample_columns, channel_columns;
  divisor<uint32_t> team_size, column_parts, units;
  divisor<uint32_t> neighbours;          ///< `units` if threads lie across the rows, otherwise `lanes`.
  divisor<uint32_t> tile_domain_columns; ///< The columns of a domain that are in one tile.
  divisor<uint32_t> plane_packs;
  int plane_elements = 0;
  int teams = 0;
  int slice_domains = 0;
  int row_parts = 0;
  int lanes = 0;
  int fewest_steps = 0;
  int depth = 0;
  int slot_bytes = 0; ///< One step of the whole block in the ring.
  int ring_bytes = 0;
  int column_crew = 0; ///< Threads that merge one column's lanes, one domain's columns and one team's parts.
  int domain_crew = 0; ///< As powers of two.
  int team_crew = 0;
  bool across = false;
  bool plain = false;
};

/// What one launch does. A whole call reduces, settles and applies, and two kernels split that between them.
struct norm_stages {
  bool reduces = false;
  bool posts = false;    ///< Leaves its partial sums in the mailbox.
  bool collects = false; ///< Takes its team's from there.
  bool clustered = false;
  bool settles = false; ///< Turns totals into coefficients, and writes the statistics.
  bool applies = false;
  bool finishes = false; ///< Sums parameter gradients over the batch behind a grid barrier, to spare a kernel.
  bool has_dependent = false;
  bool drops_inputs = false;  ///< L2 gives up an input's lines first, once they have been read for the last time.
  bool drops_outputs = false; ///< Likewise an output's, so that they do not push out what will be read again.
  int first_dropped_step = 0; ///< On the walk down.
};

/// The sums of each column that wait in the workspace, as [row part][sample][channel].
struct pending_sums {
  void* column_sums = nullptr;
  void* bias_sums = nullptr;
  int64_t channels = 0;
  divisor<uint64_t> samples;
  int64_t entries = 0; ///< Row parts times samples.
  int row_parts = 0;
  int batch_crew = 0;
  int part_crew = 0;
  int first_block = 0; ///< Of those that finish the sums.
  bool finishes_dbias = false;
  int64_t parameter_workers = 0; ///< The threads that dgamma and dbeta can use.
  int64_t sample_workers = 0;    ///< And those for dscale, dshift and dbias.
};

/// An `operand_layout` as the packed walkers want it.
struct packed_layout {
  char* base = nullptr;
  uint32_t sample_stride = 0; ///< In elements.
  uint32_t column_stride = 0;
  uint32_t row_stride = 0;  ///< In packs. For planes, the gap between the end of one and the start of the next.
  uint32_t step_stride = 0; ///< `row_stride` times `row_step`. These two may wrap: only sums of them are used.
};

inline packed_layout make_packed_layout(const operand_layout& layout, const norm_problem& problem, int64_t row_step) {
  packed_layout packed;
  packed.base = layout.base;
  packed.sample_stride = static_cast<uint32_t>(layout.sample_stride / problem.element_bytes);
  packed.column_stride = static_cast<uint32_t>(layout.column_stride / problem.element_bytes);
  packed.row_stride = static_cast<uint32_t>(problem.walker == walker_kind::planes
                                                ? layout.row_strides[1] / pack_bytes - problem.run_rows
                                                : layout.row_strides[0] / pack_bytes);
  packed.step_stride = packed.row_stride * static_cast<uint32_t>(row_step);
  return packed;
}

/// Roughly in the order in which a kernel first reads them.
struct norm_parameters {
  norm_tiling tiling;
  norm_stages stages;
  shared_layout shared;
  packed_layout operands[operand_count];
  std::uint8_t* relu_mask = nullptr;
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  bool batch_norm = false;
  bool frozen = false;
  bool modulated = false; ///< There is a bias, a scale or a shift.
  bool sums_dx = false;   ///< For dbias.
  double domain_size = 0;
  uint64_t* mailbox = nullptr;
  channel_inputs channels;
  domain_statistics statistics;
  channel_gradients gradients;
  pending_sums pending;
  divisor<uint64_t> wide_sample_columns;
  operand_layout wide_operands[operand_count];
  uint64_t element_spacings[operand_count] = {};
  int row_axes = 0;
  int64_t run_elements = 0;                      ///< Along the innermost row axis.
  divisor<uint64_t> row_sizes[max_row_axes - 1]; ///< The innermost in steps.
};

/// As many threads for each output as there are to spare, up to a warp, while each still has `share` items.
constexpr int crew_log2(int64_t threads, int64_t outputs, int64_t items, int share = 2) {
  return std::min({floor_log2(warp_size), floor_log2(threads / outputs), ceil_log2(ceil_div(items, share))});
}

inline norm_tiling make_tiling(const norm_problem& problem, const norm_plan& plan, const norm_matrix& matrix) {
  const int tile_columns = plan.units * problem.unit_columns();
  const int64_t tile_domain_columns = std::min<int64_t>(problem.domain_columns, tile_columns);
  norm_tiling tiling;
  tiling.slices = slice_count(problem, plan);
  tiling.domains = problem.domains();
  tiling.domain_columns = problem.domain_columns;
  tiling.row_step = int64_t{plan.lanes} * plan.row_parts;
  tiling.longer_lanes = problem.rows % tiling.row_step;
  tiling.fewest_steps = static_cast<int>(problem.rows / tiling.row_step);
  if (problem.walker != walker_kind::strided) tiling.sample_columns = make_divisor<uint32_t>(problem.sample_columns);
  tiling.channel_columns = make_divisor<uint32_t>(matrix.channel_columns);
  tiling.team_size = make_divisor<uint32_t>(plan.team_size());
  tiling.column_parts = make_divisor<uint32_t>(plan.column_parts);
  tiling.units = make_divisor<uint32_t>(plan.units);
  tiling.neighbours = problem.across ? tiling.units : make_divisor<uint32_t>(plan.lanes);
  tiling.tile_domain_columns = make_divisor<uint32_t>(tile_domain_columns);
  if (problem.walker == walker_kind::planes) {
    tiling.plane_packs = make_divisor<uint32_t>(problem.run_rows);
    tiling.plane_elements = static_cast<int>(matrix.row_sizes[0]);
  }
  tiling.teams = plan.teams;
  tiling.slice_domains = plan.slice_domains;
  tiling.row_parts = plan.row_parts;
  tiling.lanes = plan.lanes;
  tiling.depth = plan.depth;
  tiling.slot_bytes = plan.threads() * pack_bytes;
  tiling.ring_bytes = tiling.slot_bytes * plan.depth;
  tiling.column_crew = crew_log2(plan.threads(), tile_columns, plan.lanes);
  tiling.domain_crew = crew_log2(plan.threads(), plan.slice_domains, tile_domain_columns);
  tiling.team_crew = crew_log2(plan.threads(), plan.slice_domains, plan.team_size(), 1);
  tiling.across = problem.across;
  tiling.plain = problem.plain;
  return tiling;
}

/// With no row parts, which is how an empty tensor gets here, every sum comes out as 0.
inline pending_sums make_pending_sums(const norm_request& request, int row_parts) {
  pending_sums pending;
  pending.channels = request.x.desc.sizes[1];
  pending.samples = make_divisor<uint64_t>(request.x.desc.sizes[0]);
  pending.entries = request.x.desc.sizes[0] * row_parts;
  pending.row_parts = row_parts;
  pending.batch_crew = crew_log2(warp_size, 1, pending.entries, 4);
  pending.part_crew = crew_log2(warp_size, 1, row_parts, 4);

  const channel_gradients& gradients = request.gradients;
  // With one row part, the block that has it writes dbias itself.
  pending.finishes_dbias = gradients.dbias.data != nullptr && row_parts != 1;
  if (gradients.dgamma != nullptr || gradients.dbeta != nullptr)
    pending.parameter_workers = pending.channels << pending.batch_crew;
  if (gradients.dscale.data != nullptr || gradients.dshift.data != nullptr || pending.finishes_dbias)
    pending.sample_workers = request.x.desc.sizes[0] * pending.channels << pending.part_crew;
  return pending;
}

inline bool is_modulated(const channel_inputs& inputs) {
  return inputs.bias.data != nullptr || inputs.scale.data != nullptr || inputs.shift.data != nullptr;
}

/// All but the stages.
inline norm_parameters make_parameters(const norm_request& request, const norm_matrix& matrix,
                                       const norm_problem& problem, const norm_plan& plan, const workspace& scratch) {
  norm_parameters parameters;
  parameters.tiling = make_tiling(problem, plan, matrix);
  parameters.shared = lay_out_shared(problem, plan);
  for (int which = 0; which < operand_count; ++which) {
    parameters.wide_operands[which] = matrix.operands[which];
    parameters.operands[which] = make_packed_layout(matrix.operands[which], problem, parameters.tiling.row_step);
  }
  parameters.wide_sample_columns = make_divisor<uint64_t>(problem.sample_columns);
  parameters.relu_mask = const_cast<std::uint8_t*>(request.relu_mask); // Only forward writes it.
  parameters.residual_mode = request.residual_mode;
  parameters.batch_norm = request.batch_norm;
  parameters.frozen = request.frozen;
  parameters.domain_size = static_cast<double>(matrix.rows * matrix.domain_columns);
  parameters.channels = request.channels;
  parameters.modulated = is_modulated(request.channels);
  parameters.sums_dx = problem.bias_sums;
  parameters.statistics = request.statistics;
  parameters.gradients = request.gradients;
  if (problem.walker == walker_kind::strided) {
    for (int which = 0; which < operand_count; ++which)
      parameters.element_spacings[which] =
          static_cast<uint64_t>(problem.run_rows * matrix.operands[which].row_strides[0]);
    parameters.row_axes = matrix.row_axes;
    parameters.run_elements = matrix.row_sizes[0];
    parameters.row_sizes[0] = make_divisor<uint64_t>(problem.run_rows);
    for (int axis = 1; axis + 1 < matrix.row_axes; ++axis) {
      parameters.row_sizes[axis] = make_divisor<uint64_t>(matrix.row_sizes[axis]);
    }
  }

  const workspace_layout layout = lay_out_workspace(problem, plan);
  if (layout.bytes == 0) return parameters;
  const auto misalignment = reinterpret_cast<std::uintptr_t>(scratch.data) % workspace_alignment;
  char* const aligned = static_cast<char*>(scratch.data) + (workspace_alignment - misalignment) % workspace_alignment;
  parameters.mailbox = reinterpret_cast<uint64_t*>(aligned);
  if (request.backward && !request.batch_norm) parameters.pending = make_pending_sums(request, plan.row_parts);
  if (problem.column_sums) parameters.pending.column_sums = aligned + layout.column_sums;
  if (problem.bias_sums && plan.row_parts > 1) parameters.pending.bias_sums = aligned + layout.bias_sums;
  return parameters;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
