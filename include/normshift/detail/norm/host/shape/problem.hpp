// A call boiled down to the few numbers that its plan depends on.
#pragma once

#include "../validate/validate.hpp"
#include "choose_walker.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Free of pointers and padding, so that its bytes can key a cache of plans.
struct norm_problem {
  feature_set needs = 0; ///< Whatever the plan is. The work is that of a call that takes one launch.
  stage_set stages = 0;
  int64_t columns = 0;
  int64_t domains = 0;
  int64_t sample_columns = 0;
  int64_t domain_columns = 1; ///< In each pixel of a row.
  int64_t joined_pixels = 1;
  int64_t rows = 0;     ///< A row is what a thread takes of a column in one step.
  int64_t run_rows = 1; ///< How many rows follow each other in memory.
  int64_t workspace_bytes = 0;
  walker_kind walker = walker_kind::strided;
  int element_bytes = 4;
  int step_elements = 1;
  int thread_columns = 1;
  // How many operands there are of each `operand_access`.
  std::uint16_t kept_inputs = 0;
  std::uint16_t queued_inputs = 0;
  std::uint8_t outputs = 0;
  bool writes_across = false; ///< The result has neighbouring columns together.
  bool backward = false;
  bool cheap_activation = false;

  [[nodiscard]] bool has(feature_set any_of) const { return (needs & any_of) != 0; }

  /// A broadcast dy is a few values that L1 keeps, so it needs neither a ring nor time in DRAM.
  [[nodiscard]] operand_access access_of(int which) const {
    const bool is_broadcast = which == dy_operand && has(feature::broadcast_dy);
    const bool is_second_part = which == x2_operand || which == dx2_operand; // It is counted with the first.
    return (stages & bit_of(which)) != 0 && !is_broadcast && !is_second_part ? use_of(which, backward).access
                                                                             : operand_access::none;
  }
};

NORMSHIFT_OUT_OF_LINE inline feature_set needs_of_request(const norm_request& request) {
  using namespace feature;
  const channel_inputs& channels = request.channels;
  const domain_statistics& statistics = request.statistics;
  feature_set needs = only_if(request.batch_norm, batch_norm);
  for (const auto& matrix : channels.matrices) needs |= only_if(matrix.data != nullptr, matrices);
  const bool bounds_length = statistics.epsilon_mode == epsilon_mode::least_length;
  needs |= only_if(request.summed, summed | adds) | only_if(request.keeps_sum, keeps_sum) |
           only_if(request.gaps != nullptr, feature::sample_gaps);
  needs |= only_if(channels.float_parameters, float_parameters) | only_if(request.needs_own_totals(), own_totals);
  needs |=
      only_if(statistics.totals != nullptr || statistics.running_mean != nullptr || statistics.running_var != nullptr,
              writes_totals);
  needs |= only_if(statistics.given_rstd != nullptr, given_rstd) |
           only_if(request.has_channel_statistics, channel_statistics);
  needs |= only_if(statistics.epsilon >= 1e-20 && !bounds_length && statistics.totals == nullptr, shrinks_far);
  return needs | only_if(request.reduces(), reduces | block_reduces | finalizes) | only_if(request.applies(), applies);
}

/// Group norm's.
inline feature_set needs_of_gradients(const norm_request& request) {
  const channel_gradients& gradients = request.gradients;
  return only_if(gradients.of_parameters(), feature::sums_affine) | only_if(gradients.of_dz(), feature::sums_dz) |
         only_if(gradients.of_dx(), feature::sums_dx);
}

/// Those of a kernel that keeps its groups in registers.
inline launch_needs needs_in_registers(const norm_request& request) {
  return {needs_of_request(request) | needs_of_gradients(request), request.stages()};
}

/// Neighbouring threads should take what lies together. An operand that is broadcast has no say in that.
NORMSHIFT_COLD inline feature_set order_of_strided_threads(const norm_matrix& matrix) {
  if (matrix.row_axes == 0) return feature::row_major;
  const bool by_columns = matrix.sample_columns > 1 && !matrix.all_operands([](const operand_layout& layout) {
    return layout.column_stride == 0 || layout.column_stride >= layout.row_strides[0];
  });
  const bool by_rows = !matrix.all_operands([](const operand_layout& layout) {
    return layout.row_strides[0] == 0 || layout.row_strides[0] > layout.column_stride;
  });
  return only_if(by_columns, feature::row_major | only_if(by_rows, feature::crossed));
}

inline feature_set needs_of_matrix(const norm_request& request, const norm_matrix& matrix, walker_kind walker,
                                   int thread_columns) {
  using namespace feature;
  feature_set needs = walker == walker_kind::strided ? order_of_strided_threads(matrix)
                                                     : only_if(owns_pack_of_columns(walker), row_major);
  needs |=
      only_if(matrix.joined_pixels > 1, joined_pixels) | only_if(matrix.broadcast_dy.base != nullptr, broadcast_dy);
  needs |=
      only_if(request.batch_norm && matrix.columns != matrix.joined_pixels * request.x().sizes[1], spread_channels);
  if (walker == walker_kind::planes) needs |= needs_of_planes(matrix, request);
  if (walker == walker_kind::transposing) needs |= find_transpositions(matrix, request);
  needs |= only_if(owns_pack_of_columns(walker) && matrix.row_axes > 1, row_gaps);
  if (walker == walker_kind::strided && !request.wants_batch_invariance()) {
    const operand_layout& result = matrix.operands[result_operand];
    needs |= only_if(result.column_stride == request.element_bytes &&
                         (pack_lead(result.base) | result.row_strides[0]) % sector_bytes != 0,
                     ragged);
  }
  if (walker == walker_kind::strided && request.relu_mask != nullptr && (needs & row_major) != 0) {
    const operand_layout& x = matrix.operands[x_operand];
    const int64_t* const rows = x.row_strides;
    const int64_t strides =
        matrix.sample_columns * request.element_bytes | x.sample_stride | rows[0] | rows[1] | rows[2] | rows[3];
    needs |= only_if(x.column_stride == request.element_bytes && strides % pack_bytes == 0 &&
                         !request.wants_batch_invariance(),
                     packed_columns);
  }
  needs |= only_if(matrix.missing_pixels > 0, feature::short_row);
  // With `own_domains` one count serves all the columns of a thread's moments.
  const bool counts_differ = matrix.missing_pixels > 0 && !request.backward;
  needs |= only_if(matrix.domain_columns % thread_columns != 0,
                   matrix.domain_columns == 1 && !counts_differ ? own_domains : straddling);
  needs |= only_if(!request.frozen && request.phase == norm_phase::whole && request.subtracts_mean &&
                       matrix.domain_size() <= 1,
                   lone_elements);
  if (request.batch_norm || matrix.rows == 0) return needs;
  // A warp sums up to this many shares of dgamma in two rounds of loads.
  constexpr int64_t few_samples = int64_t{2} * warp_size * final_sum_batch;
  const bool is_large_batch = request.part.carry != nullptr || request.x().sizes[0] > few_samples;
  return needs | needs_of_gradients(request) | only_if(request.gradients.of_parameters() && is_large_batch, folds_sums);
}

/// The strided walker's rows are lines. Its runs go on over gaps that are no longer than themselves, as in a crop.
NORMSHIFT_COLD inline void count_lines(const norm_matrix& matrix, norm_problem& problem) {
  const int64_t* const sizes = matrix.row_sizes;
  const int64_t* const strides = matrix.operands[x_operand].row_strides;
  problem.rows = matrix.rows / sizes[matrix.line_axis] * ceil_div(sizes[matrix.line_axis], problem.step_elements);
  problem.run_rows = ceil_div(sizes[0], problem.step_elements);
  for (int axis = 1; axis < matrix.row_axes && strides[axis] <= 2 * strides[axis - 1] * sizes[axis - 1]; ++axis)
    problem.run_rows *= sizes[axis];
  problem.needs |= only_if(matrix.row_axes > 2, feature::deep_rows) |
                   only_if(problem.rows > int32_limit, feature::deep_rows | feature::wide_rows);
}

/// Whether each end of a row is beside one line, which has what it repeats. Where neighbouring threads take
/// neighbouring columns, the border kernel is faster.
NORMSHIFT_COLD inline bool can_write_row_ends(const pending_border& border, const norm_matrix& matrix,
                                              const norm_problem& problem) {
  const int64_t repeated = border.mode == padding_mode::reflect ? 1 : 0;
  const int64_t last_line = (matrix.row_sizes[0] - 1) % problem.step_elements + 1;
  return problem.walker == walker_kind::strided && matrix.line_axis == 0 &&
         !problem.has(feature::wide_rows | feature::row_major) &&
         matrix.operands[result_operand].row_strides[0] == problem.element_bytes &&
         (std::max)(border.before, border.after) == 1 && repeated * border.after < last_line;
}

inline norm_problem describe_problem(const norm_request& request, const norm_matrix& matrix, walker_kind walker) {
  norm_problem problem;
  problem.walker = walker;
  problem.element_bytes = request.element_bytes;
  problem.step_elements = pack_bytes / request.element_bytes;
  problem.thread_columns = owns_pack_of_columns(walker) ? problem.step_elements : 1;
  problem.needs = needs_of_request(request) | needs_of_matrix(request, matrix, walker, problem.thread_columns);
  problem.stages = request.stages();
  problem.columns = matrix.columns;
  problem.domains = matrix.columns / (matrix.domain_columns * matrix.joined_pixels);
  problem.sample_columns = matrix.sample_columns;
  problem.domain_columns = matrix.domain_columns;
  problem.joined_pixels = matrix.joined_pixels;
  problem.run_rows = matrix.row_sizes[0];
  if (walker == walker_kind::planes) problem.run_rows = packs_per_plane(matrix, request.element_bytes);
  problem.rows = matrix.rows / matrix.row_sizes[0] * problem.run_rows;
  if (walker == walker_kind::strided) count_lines(matrix, problem);
  if (request.border != nullptr && can_write_row_ends(*request.border, matrix, problem))
    problem.stages |= set_of<stages::padding>;
  problem.workspace_bytes = static_cast<int64_t>(tile_workspace_bound(request));
  problem.backward = request.backward;
  for (const int which : operand_range{problem.stages & all_operands}) {
    const operand_access access = problem.access_of(which);
    if (access == operand_access::written) {
      ++problem.outputs;
    } else if (access != operand_access::none) {
      ++(access == operand_access::both_walks ? problem.kept_inputs : problem.queued_inputs);
    }
  }
  problem.writes_across = matrix.operands[result_operand].column_stride == request.element_bytes;
  problem.cheap_activation = request.own.relu || request.own.identity;
  return problem;
}

/// The second form of a call, after the request: all that follows from its shapes, whatever the device.
struct norm_geometry {
  const norm_request* request = nullptr;
  norm_matrix matrix;
  norm_problem problem;
};

/// The request must be valid.
inline norm_geometry make_geometry(const norm_request& request, compiled_walkers compiled = {}) {
  norm_geometry geometry = {&request, canonicalise(request), {}};
  const walker_kind walker = choose_walker(geometry.matrix, request, compiled);
  if (walker == walker_kind::strided)
    geometry.matrix.line_axis = choose_line_axis(geometry.matrix, request.element_bytes);
  geometry.problem = describe_problem(request, geometry.matrix, walker);
  return geometry;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
