// The canonical form of a norm: a matrix whose columns each have one gamma, and whose domains are runs of columns.
//
//                  columns    rows              columns a domain
//   group norm     N * C      the plane         C / G
//   batch norm     C          N and the plane   1
//   ... flattened  C * plane  N                 the plane
//
// Channels-last pixels that are no whole number of packs are joined into longer rows. A domain then has a run of
// columns in each pixel of a row.
//
// A batch norm forward with given statistics merges nothing, so there each column counts as a domain, and the columns
// may be those of group norm.
#pragma once

#include "../../device/tiles/parameters.hpp"
#include "../validate/request.hpp"

#include <algorithm>
#include <utility>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct norm_matrix {
  int64_t columns = 0;
  int64_t sample_columns = 0; ///< After this many columns the next sample starts.
  int64_t domain_columns = 1;
  int64_t channel_columns = 1;
  int64_t joined_pixels = 1;  ///< Pixels in a row.
  int64_t missing_pixels = 0; ///< From the last row.
  int64_t rows = 1;
  int row_axes = 0;
  int line_axis = 0; ///< The row axis along which the strided walker takes its lines: the first or the last.
  int64_t row_sizes[max_row_axes] = {1, 1, 1, 1}; ///< Innermost first.
  operand_layout operands[operand_count];
  operand_range touched = {0};
  operand_layout broadcast_dy; ///< Taken out of `operands` if a packed walker reads it as one value a pack.

  [[nodiscard]] int64_t domain_size() const { return (rows * joined_pixels - missing_pixels) * domain_columns; }

  template <class Predicate>
  [[nodiscard]] bool all_operands(Predicate holds) const {
    bool all = true;
    for (const int which : touched) all = all && (operands[which].base == nullptr || holds(operands[which]));
    return all;
  }
};

/// Each operand's view, or null if the call does not touch it.
inline const untyped_view* view_of(const norm_request& request, int which) {
  return request.operands[which].data != nullptr && request.touches(which) ? &request.operands[which] : nullptr;
}

/// An axis of size 1 may carry any stride, which must not keep a tensor off a tuned path.
inline int64_t stride_bytes(const norm_request& request, int which, int axis) {
  const untyped_view* view = view_of(request, which);
  return view == nullptr || view->desc.sizes[axis] <= 1 ? 0 : view->desc.strides[axis] * request.element_bytes;
}

/// Likewise.
inline int repeat_log2_of(const norm_request& request, int which, int axis) {
  const tensor_desc& desc = request.operands[which].desc;
  return (request.upsampled & bit_of(which)) != 0 && axis >= 2 && desc.sizes[axis] > 1 ? desc.repeat_log2[axis - 2] : 0;
}

/// How an operand goes along an axis. Axes merge only where none of them repeats.
struct axis_step {
  int64_t stride = 0; ///< In bytes.
  int repeat_log2 = 0;

  [[nodiscard]] bool continues(const axis_step& inner, int64_t inner_size) const {
    return stride == inner.stride * inner_size && (repeat_log2 | inner.repeat_log2) == 0;
  }

  /// From line to line, where each has `length` elements of this axis, which is a power of two.
  [[nodiscard]] axis_step by_lines(int64_t length) const {
    const int within = (std::min)(repeat_log2, floor_log2(length));
    return {stride * (length >> within), repeat_log2 - within};
  }
};

inline axis_step step_of(const norm_request& request, int which, int axis) {
  return {stride_bytes(request, which, axis), repeat_log2_of(request, which, axis)};
}

/// Inputs and outputs share one type, so that a kernel can index them. Only outputs are written.
inline char* base_of(const norm_request& request, int which) {
  const untyped_view* view = view_of(request, which);
  return view == nullptr ? nullptr : const_cast<char*>(static_cast<const char*>(view->data));
}

NORMSHIFT_OUT_OF_LINE inline int64_t span_bytes(const norm_request& request, int which) {
  const bool is_whole = request.join == 0 && request.upsampled == 0;
  return element_span(is_whole ? request.operands[which].desc : request.part_of(which).desc) * request.element_bytes;
}

/// Where its channel 0 would be. The kernels that keep their groups in registers count a join's channels as one run.
inline char* origin_of(const norm_request& request, int which) {
  const bool is_second = which == x2_operand || which == dx2_operand;
  const auto start = reinterpret_cast<std::uintptr_t>(base_of(request, which));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(start - (is_second ? request.join * stride_bytes(request, which, 1) : 0));
}

/// Adds an axis outside those so far, merged with the last one if every operand allows it.
inline void append_row_axis(norm_matrix& matrix, const norm_request& request, int axis) {
  const int last = matrix.row_axes - 1;
  bool continues = last >= 0;
  const operand_range touched = request.touched();
  for (const int which : touched) {
    const operand_layout& layout = matrix.operands[which];
    continues = continues && step_of(request, which, axis)
                                 .continues({layout.row_strides[last], layout.repeats[last]}, matrix.row_sizes[last]);
  }
  if (!continues) {
    for (const int which : touched) {
      matrix.operands[which].row_strides[matrix.row_axes] = stride_bytes(request, which, axis);
      matrix.operands[which].repeats.set(matrix.row_axes, repeat_log2_of(request, which, axis));
    }
    ++matrix.row_axes;
  }
  matrix.row_sizes[matrix.row_axes - 1] *= request.x().sizes[axis];
  matrix.rows *= request.x().sizes[axis];
}

struct axis_order {
  int axes[max_rank] = {};
  int count = 0;
};

/// Rows may be visited in any order, so this is the order in which x lies in memory. Axes of size 1 are left out.
inline axis_order row_axes_by_stride(const norm_request& request) {
  const tensor_desc& x = request.x();
  axis_order order;
  for (int axis = x.rank - 1; axis >= 0; --axis) {
    if (axis == 1 || (axis == 0 && !request.batch_norm) || x.sizes[axis] == 1) continue;
    int place = order.count++;
    for (; place > 0 && x.strides[order.axes[place - 1]] > x.strides[axis]; --place)
      order.axes[place] = order.axes[place - 1];
    order.axes[place] = axis;
  }
  return order;
}

/// The request must be valid.
inline norm_matrix canonicalise(const norm_request& request) {
  const tensor_desc& x = request.x();
  norm_matrix matrix;
  matrix.sample_columns = x.sizes[1];
  matrix.columns = request.batch_norm ? x.sizes[1] : x.sizes[0] * x.sizes[1];
  matrix.domain_columns = request.batch_norm ? 1 : std::max<int64_t>(1, x.sizes[1] / request.groups);
  if (request.elements() == 0) {
    matrix.rows = 0;
    return matrix;
  }

  matrix.touched = request.touched();
  for (const int which : matrix.touched) {
    matrix.operands[which].base = base_of(request, which);
    matrix.operands[which].sample_stride = request.batch_norm ? 0 : stride_bytes(request, which, 0);
    matrix.operands[which].column_stride = stride_bytes(request, which, 1);
  }

  const axis_order rows = row_axes_by_stride(request);
  for (int i = 0; i < rows.count; ++i) append_row_axis(matrix, request, rows.axes[i]);
  return matrix;
}

/// Turns the innermost row axis of a batch norm into columns. Each channel must follow on from the one before.
inline norm_matrix flatten_planes(norm_matrix matrix) {
  const int64_t plane = matrix.row_sizes[0];
  matrix.columns *= plane;
  matrix.sample_columns *= plane;
  matrix.domain_columns = matrix.channel_columns = plane;
  matrix.rows /= plane;
  --matrix.row_axes;
  std::copy(matrix.row_sizes + 1, matrix.row_sizes + max_row_axes, matrix.row_sizes);
  for (operand_layout& layout : matrix.operands) {
    layout.column_stride = layout.row_strides[0];
    std::copy(layout.row_strides + 1, layout.row_strides + max_row_axes, layout.row_strides);
  }
  return matrix;
}

/// Each pixel must follow on from the one before.
inline norm_matrix join_pixels(norm_matrix matrix, int64_t pixels) {
  matrix.joined_pixels = pixels;
  matrix.columns *= pixels;
  matrix.sample_columns *= pixels;
  matrix.missing_pixels = round_up(matrix.rows, pixels) - matrix.rows;
  matrix.row_sizes[0] = matrix.rows = ceil_div(matrix.rows, pixels);
  for (operand_layout& layout : matrix.operands) layout.row_strides[0] *= pixels;
  return matrix;
}

/// Turns the outer of a batch norm's two row axes into samples, so that tiles follow each other in memory.
inline norm_matrix separate_planes(norm_matrix matrix) {
  matrix.columns *= matrix.row_sizes[1];
  matrix.rows = matrix.row_sizes[0];
  matrix.row_axes = 1;
  matrix.row_sizes[1] = 1;
  for (operand_layout& layout : matrix.operands) layout.sample_stride = std::exchange(layout.row_strides[1], 0);
  return matrix;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
