// Chooses how threads walk a matrix, and boils a call down to the few numbers that its plan depends on.
#pragma once

#include "norm_matrix.hpp"
#include "validate_norm.hpp"

#include <numeric>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_block_threads = 512;
inline constexpr int64_t max_packed_count = int32_limit / 2; // Leaves room to step past the end.

constexpr int strided_step_elements(int element_bytes) { return element_bytes == 8 ? 4 : 8; }

enum class walker_kind : int {
  columns, ///< A thread owns one pack of neighbouring columns: channels-last.
  planes,  ///< A thread owns one column, and takes a pack of its rows at a time: channels-first.
  strided, ///< Single elements, wherever they lie.
};

/// Free of pointers and padding, so that its bytes can key a cache of plans.
struct norm_problem {
  int64_t columns = 0;
  int64_t sample_columns = 0;
  int64_t domain_columns = 1; ///< In each copy.
  int64_t copies = 1;
  int64_t rows = 0;     ///< A row is what a thread takes of a column in one step.
  int64_t run_rows = 1; ///< How many rows follow each other in memory.
  int64_t workspace_bytes = 0;
  walker_kind walker = walker_kind::strided;
  int element_bytes = 4;
  int outputs = 1; ///< Tensors written.

  bool backward = false;
  bool reduces = true;
  bool applies = true;
  bool across = false; ///< Neighbouring threads take neighbouring columns, rather than neighbouring rows.
  bool ragged = false; ///< Planes start or end inside a pack.
  bool reads_residual = false;
  bool has_mask = false;
  bool parameter_sums = false; ///< These three are group norm's gradients, which need sums over each column.
  bool modulation_sums = false;
  bool bias_sums = false;
  bool cheap_activation = false;
  /// Whole packs of x and dy in, whole packs of the result out, and either all of the work or a forward that only
  /// applies.
  bool plain = false;

  [[nodiscard]] int pack_elements() const { return walker == walker_kind::strided ? 1 : pack_bytes / element_bytes; }
  [[nodiscard]] int step_elements() const {
    return walker == walker_kind::strided ? strided_step_elements(element_bytes) : pack_elements();
  }
  /// The columns of one thread.
  [[nodiscard]] int unit_columns() const { return walker == walker_kind::columns ? pack_elements() : 1; }
  /// The tensors that both walks read.
  [[nodiscard]] int inputs() const { return backward ? 2 + (reads_residual ? 1 : 0) : 1; }
  [[nodiscard]] int64_t domains() const { return columns / (domain_columns * copies); }
  [[nodiscard]] bool column_sums() const { return parameter_sums || modulation_sums || bias_sums; }
};

/// The packed walkers count in 32 bits: columns, rows, strides, and packs from a tensor's start.
inline bool fits_packed_indices(const norm_matrix& matrix, const norm_request& request) {
  for (int which = 0; which < operand_count; ++which) {
    const untyped_view* view = view_of(request, which);
    if (view != nullptr && !has_32_bit_pack_offsets(view->desc, request.element_bytes)) return false;
  }
  constexpr int64_t limit = int64_t{1} << 32;
  return matrix.columns <= max_packed_count && matrix.all_operands([&](const operand_layout& layout) {
    return is_pack_aligned(layout.base) &&
           (std::max)(layout.sample_stride, layout.column_stride) < limit * request.element_bytes;
  });
}

inline bool suits_columns_walker(const norm_matrix& matrix, int element_bytes) {
  const int64_t pack = pack_bytes / element_bytes;
  const int64_t common = std::gcd(matrix.domain_columns, pack);
  const bool tiles_hold_whole_domains = common == pack || matrix.domain_columns / common <= max_block_threads / 2;
  return matrix.row_axes <= 1 && matrix.rows <= max_packed_count && matrix.sample_columns % pack == 0 &&
         matrix.columns <= max_packed_count && tiles_hold_whole_domains &&
         matrix.all_operands([&](const operand_layout& layout) {
           return layout.column_stride == element_bytes && layout.sample_stride % pack_bytes == 0 &&
                  layout.row_strides[0] % pack_bytes == 0;
         });
}

/// The fewest pixels that make whole packs, or 1 if they cannot be joined into a row that one block can take.
inline int64_t pixels_to_join(const norm_matrix& matrix, int element_bytes) {
  const int64_t pixel_bytes = matrix.sample_columns * element_bytes;
  const int64_t copies = pack_bytes / std::gcd(pixel_bytes, int64_t{pack_bytes});
  const bool dense = matrix.all_operands([&](const operand_layout& layout) {
    return layout.column_stride == element_bytes && layout.row_strides[0] == pixel_bytes;
  });
  const bool fits = copies * pixel_bytes <= int64_t{max_block_threads} * pack_bytes;
  return dense && fits && matrix.row_axes == 1 && matrix.rows % copies == 0 ? copies : 1;
}

/// Batch norm over small planes wastes less as wide rows: a pack then spans channels, and none is cut short.
inline bool gains_from_flattening(const norm_matrix& matrix, int element_bytes) {
  const int64_t plane = matrix.row_sizes[0];
  const bool is_small = plane * element_bytes % pack_bytes == 0 ? plane * element_bytes < 256 : plane <= 256;
  return matrix.row_axes == 2 && is_small && matrix.row_sizes[1] >= 8 &&
         matrix.all_operands([&](const operand_layout& layout) {
           return layout.row_strides[0] == element_bytes && layout.column_stride == plane * element_bytes;
         });
}

inline bool has_ragged_planes(const norm_matrix& matrix, int element_bytes) {
  return matrix.row_sizes[0] * element_bytes % pack_bytes != 0 ||
         !matrix.all_operands([](const operand_layout& layout) {
           return layout.column_stride % pack_bytes == 0 && layout.sample_stride % pack_bytes == 0;
         });
}

/// The most packs that one plane can touch.
inline int64_t packs_per_plane(const norm_matrix& matrix, int element_bytes) {
  const operand_layout& x = matrix.operands[x_operand];
  const int64_t alignment = std::gcd(std::gcd(x.column_stride, x.sample_stride), int64_t{pack_bytes});
  return ceil_div(matrix.row_sizes[0] * element_bytes + pack_bytes - alignment, pack_bytes);
}

inline bool suits_planes_walker(const norm_matrix& matrix, const norm_request& request) {
  const int element_bytes = request.element_bytes;
  if (matrix.row_axes > 2 || matrix.row_sizes[0] * element_bytes < pack_bytes) return false;
  if (matrix.row_sizes[0] > max_packed_count) return false;
  if (packs_per_plane(matrix, element_bytes) * matrix.row_sizes[1] > max_packed_count) return false;
  // Whole packs are read, so the last one must not reach past its tensor.
  for (const int which : {x_operand, dy_operand, residual_operand}) {
    const untyped_view* view = view_of(request, which);
    if (view != nullptr && element_span(view->desc) * element_bytes % pack_bytes != 0) return false;
  }
  const operand_layout& x = matrix.operands[x_operand];
  return matrix.all_operands([&](const operand_layout& layout) {
    return layout.row_strides[0] == element_bytes && layout.row_strides[1] % pack_bytes == 0 &&
           (layout.column_stride - x.column_stride) % pack_bytes == 0 &&
           (layout.sample_stride - x.sample_stride) % pack_bytes == 0;
  });
}

inline bool merges_nothing(const norm_request& request) {
  return request.batch_norm && !request.backward && !request.reduces();
}

/// Whether the columns walker can take the matrix as it is, with its pixels joined, or with its planes flattened.
inline bool shape_for_columns_walker(norm_matrix& matrix, const norm_request& request) {
  const int element_bytes = request.element_bytes;
  const auto adopt = [&](const norm_matrix& shaped) {
    const bool suits = suits_columns_walker(shaped, element_bytes);
    if (suits) matrix = shaped;
    return suits;
  };
  if (suits_columns_walker(matrix, element_bytes)) return true;
  if (const int64_t copies = pixels_to_join(matrix, element_bytes); copies > 1 && adopt(join_pixels(matrix, copies)))
    return true;
  if (!request.batch_norm || !gains_from_flattening(matrix, element_bytes)) return false;
  norm_matrix flat = flatten_planes(matrix);
  if (merges_nothing(request)) flat.domain_columns = 1;
  return adopt(flat);
}

/// What a call's layout tag has compiled besides the strided walker.
struct compiled_walkers {
  bool columns = true;
  bool planes = true;
};

/// May reshape the matrix.
inline walker_kind choose_walker(norm_matrix& matrix, const norm_request& request, compiled_walkers compiled = {}) {
  if (matrix.rows == 0 || !fits_packed_indices(matrix, request)) return walker_kind::strided;
  if (compiled.columns && shape_for_columns_walker(matrix, request)) return walker_kind::columns;
  if (!compiled.planes || !suits_planes_walker(matrix, request)) return walker_kind::strided;
  if (merges_nothing(request) && matrix.row_axes == 2) {
    if (const norm_matrix apart = separate_planes(matrix); fits_packed_indices(apart, request)) matrix = apart;
  }
  return walker_kind::planes;
}

inline norm_problem describe_problem(const norm_request& request, const norm_matrix& matrix, walker_kind walker) {
  const operand_layout& x = matrix.operands[x_operand];
  norm_problem problem;
  problem.columns = matrix.columns;
  problem.sample_columns = matrix.sample_columns;
  problem.domain_columns = matrix.domain_columns;
  problem.copies = matrix.copies;
  problem.rows = matrix.rows;
  problem.run_rows = matrix.row_sizes[0];
  problem.across = walker == walker_kind::columns || matrix.row_axes == 0 ||
                   (matrix.sample_columns > 1 && x.column_stride < x.row_strides[0]);
  if (walker == walker_kind::planes) {
    problem.run_rows = packs_per_plane(matrix, request.element_bytes);
    problem.rows = problem.run_rows * matrix.row_sizes[1];
    problem.ragged = has_ragged_planes(matrix, request.element_bytes);
    problem.across = false;
  }
  if (walker == walker_kind::strided) {
    problem.run_rows = ceil_div(matrix.row_sizes[0], strided_step_elements(request.element_bytes));
    problem.rows = matrix.rows / matrix.row_sizes[0] * problem.run_rows;
  }
  problem.workspace_bytes = static_cast<int64_t>(workspace_bound(request));
  problem.walker = walker;
  problem.element_bytes = request.element_bytes;
  problem.outputs = (request.result.data != nullptr ? 1 : 0) + (request.dresidual.data != nullptr ? 1 : 0);
  problem.backward = request.backward;
  problem.reduces = request.reduces();
  problem.applies = request.applies();
  problem.reads_residual = request.reads_residual();
  problem.has_mask = request.relu_mask != nullptr;
  if (!request.batch_norm && matrix.rows > 0) {
    problem.parameter_sums = request.gradients.of_parameters();
    problem.modulation_sums = request.gradients.of_modulation();
    problem.bias_sums = request.gradients.of_bias();
  }
  problem.cheap_activation = request.relu || request.identity;
  const bool only_packs = walker != walker_kind::strided && !problem.ragged && !problem.reads_residual &&
                          !problem.has_mask && request.dresidual.data == nullptr && request.result.data != nullptr;
  problem.plain = only_packs && (request.needs_own_totals() ? matrix.domain_size() > 1 : !request.backward);
  return problem;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
