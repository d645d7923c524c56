// Chooses how threads walk a matrix, and reshapes the matrix where that lets them take whole packs.
#pragma once

#include "matrix.hpp"

#include <numeric>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_block_threads = 512;
inline constexpr int64_t max_packed_count = int32_limit / 2; // Leaves room to step past the end.

/// The packed walkers count in 32 bits: columns, rows, strides, and packs from a tensor's start.
NORMSHIFT_OUT_OF_LINE inline bool fits_packed_indices(const norm_matrix& matrix, const norm_request& request) {
  for (const int which : request.touched()) {
    const untyped_view* view = view_of(request, which);
    if (view != nullptr && !has_32_bit_pack_offsets(view->desc, request.element_bytes)) return false;
  }
  constexpr int64_t limit = int64_t{1} << 32;
  return matrix.columns <= max_packed_count && matrix.all_operands([&](const operand_layout& layout) {
    return (std::max)(layout.sample_stride, layout.column_stride) < limit * request.element_bytes;
  });
}

/// Whatever the strides are.
inline bool has_packs_of_columns(const norm_matrix& matrix, int element_bytes) {
  const int64_t pack = pack_bytes / element_bytes;
  const int64_t common = std::gcd(matrix.domain_columns, pack);
  const bool tiles_hold_whole_domains = common == pack || matrix.domain_columns / common <= max_block_threads / 2;
  return matrix.rows <= max_packed_count && matrix.sample_columns % pack == 0 && matrix.columns <= max_packed_count &&
         tiles_hold_whole_domains;
}

/// Whether it lies in aligned packs of columns, or if it is `transposed`, of rows.
inline bool lies_in_packs(const operand_layout& layout, int element_bytes, bool transposed) {
  const int64_t* const rows = layout.row_strides;
  const int64_t within = transposed ? rows[0] : layout.column_stride;
  const int64_t between = transposed ? layout.column_stride : rows[0];
  return is_pack_aligned(layout.base) && within == element_bytes &&
         (layout.sample_stride | between | rows[1] | rows[2] | rows[3]) % pack_bytes == 0;
}

NORMSHIFT_OUT_OF_LINE inline bool suits_columns_walker(const norm_matrix& matrix, int element_bytes) {
  return has_packs_of_columns(matrix, element_bytes) &&
         matrix.all_operands([&](const operand_layout& layout) { return lies_in_packs(layout, element_bytes, false); });
}

/// Those of the transposing walker. None if it cannot take the call, or has no need to.
NORMSHIFT_COLD inline feature_set find_transpositions(const norm_matrix& matrix, const norm_request& request) {
  const int element_bytes = request.element_bytes;
  if (!has_packs_of_columns(matrix, element_bytes) || matrix.row_sizes[0] * element_bytes % pack_bytes != 0 ||
      !can_transpose(request.stages()) || request.needs_fusing_build() || request.wants_batch_invariance())
    return 0;
  feature_set plain = 0;
  feature_set transposed = 0;
  for (const int which : matrix.touched) {
    const operand_layout& layout = matrix.operands[which];
    if (layout.base == nullptr) continue;
    const bool is_transposed = layout.column_stride != element_bytes;
    if (!lies_in_packs(layout, element_bytes, is_transposed)) return 0;
    (is_transposed ? transposed : plain) |= transposition_of(which);
  }
  // The mask has the order of x, and each thread needs a byte of its own.
  const bool splits_mask = request.relu_mask != nullptr && (transposed & feature::transposed_x) != 0;
  return plain == 0 || (plain & transposed) != 0 || splits_mask ? 0 : transposed;
}

/// A block takes whole rows, so it has a message for each channel of a batch norm, and a small tensor's workspace has
/// room for those of few blocks. The sizes are where the strided walker is as fast on Hopper, from 58 to 510 channels.
/// But that would write the ReLU mask a bit at a time.
inline bool gains_from_joining(const norm_request& request, bool ends_short) {
  const int64_t least_bytes = request.x().sizes[1] * (40 << 10) - (ends_short ? 0 : 2 << 20);
  return !request.batch_norm || request.relu_mask != nullptr ||
         request.elements() * request.element_bytes >= least_bytes;
}

/// The fewest pixels that make whole packs, or 1 if they are not to be joined into a row that one block can take.
inline int64_t pixels_to_join(const norm_matrix& matrix, const norm_request& request) {
  const int element_bytes = request.element_bytes;
  const int64_t pixel_bytes = matrix.sample_columns * element_bytes;
  const int64_t pixels = pack_bytes / std::gcd(pixel_bytes, int64_t{pack_bytes});
  const bool dense = matrix.all_operands([&](const operand_layout& layout) {
    return layout.column_stride == element_bytes && layout.row_strides[0] == pixel_bytes;
  });
  const bool fits = pixels * pixel_bytes <= int64_t{max_block_threads} * pack_bytes;
  const bool ends_short = matrix.rows % pixels != 0;
  // A group norm's next sample would start inside a pack.
  if (ends_short && (!request.batch_norm || request.format || matrix.broadcast_dy.base != nullptr)) return 1;
  return dense && fits && matrix.row_axes == 1 && gains_from_joining(request, ends_short) ? pixels : 1;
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

/// The largest power of two up to 16 that the address of every plane of x is a multiple of.
inline int64_t plane_alignment(const norm_matrix& matrix) {
  const operand_layout& x = matrix.operands[x_operand];
  return std::gcd(pack_lead(x.base) | x.column_stride | x.sample_stride | x.row_strides[1], int64_t{pack_bytes});
}

/// The most packs that one plane can touch.
inline int64_t packs_per_plane(const norm_matrix& matrix, int element_bytes) {
  return ceil_div(matrix.row_sizes[0] * element_bytes + pack_bytes - plane_alignment(matrix), pack_bytes);
}

/// `feature::ragged` and `feature::skewed_planes`.
NORMSHIFT_OUT_OF_LINE inline feature_set needs_of_planes(const norm_matrix& matrix, const norm_request& request) {
  const operand_layout& x = matrix.operands[x_operand];
  bool skewed = (pack_lead(x.base) | x.row_strides[1]) % pack_bytes != 0;
  for (const int which : request.touched())
    skewed |= (!request.writes(which) || which == sum_operand) && matrix.operands[which].base != nullptr &&
              span_bytes(request, which) % pack_bytes != 0;
  const bool ragged =
      matrix.row_sizes[0] * request.element_bytes % pack_bytes != 0 || plane_alignment(matrix) < pack_bytes;
  return only_if(ragged || skewed, feature::ragged) | only_if(skewed, feature::skewed_planes);
}

/// Each plane must start at the same place in a pack in every operand.
inline bool suits_planes_walker(const norm_matrix& matrix, const norm_request& request) {
  const int element_bytes = request.element_bytes;
  if (matrix.row_axes > 2 || matrix.row_sizes[0] * element_bytes < pack_bytes || request.upsamples()) return false;
  if (matrix.row_sizes[0] > max_packed_count) return false;
  if (packs_per_plane(matrix, element_bytes) * matrix.row_sizes[1] > max_packed_count) return false;
  const operand_layout& x = matrix.operands[x_operand];
  if (request.join * x.column_stride % pack_bytes != 0) return false;
  if ((needs_of_planes(matrix, request) & feature::skewed_planes) != 0) {
    if (request.join != 0 || request.converts_dy()) return false;
    // Where a sample starts in a pack decides the order of its sums, and the mask counts packs from the start of x.
    const bool moves_mask = request.relu_mask != nullptr && !is_pack_aligned(x.base);
    // Half the packs of a plane of two sectors would be stored in pieces.
    if (matrix.row_sizes[0] * element_bytes <= 2 * sector_bytes) return false;
    if (request.wants_batch_invariance() || moves_mask || matrix.row_sizes[1] > max_packed_count / pack_bytes)
      return false;
  }
  return matrix.all_operands([&](const operand_layout& layout) {
    const int64_t differences = (pack_lead(layout.base) - pack_lead(x.base)) |
                                (layout.row_strides[1] - x.row_strides[1]) | (layout.column_stride - x.column_stride) |
                                (layout.sample_stride - x.sample_stride);
    return layout.row_strides[0] == element_bytes && differences % pack_bytes == 0;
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
  if (request.join != 0 || request.upsamples()) return request.join * element_bytes % pack_bytes == 0 && adopt(matrix);
  if (suits_columns_walker(matrix, element_bytes)) return true;
  if (const int64_t pixels = pixels_to_join(matrix, request); pixels > 1 && adopt(join_pixels(matrix, pixels)))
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
  bool transposing = true;
};

/// Lines along the innermost axis move as packs. But where those would be about half empty, it is better that they run
/// along the outermost, an element at a time, with neighbouring threads on neighbouring elements.
NORMSHIFT_COLD inline int choose_line_axis(const norm_matrix& matrix, int element_bytes) {
  if (matrix.row_axes < 2 || matrix.rows > int32_limit) return 0;
  const auto filled = [&](int axis) {
    return static_cast<double>(matrix.row_sizes[axis]) /
           static_cast<double>(round_up(matrix.row_sizes[axis], pack_bytes / element_bytes));
  };
  return filled(matrix.row_axes - 1) > 1.5 * filled(0) ? matrix.row_axes - 1 : 0;
}

inline walker_kind choose_packed_walker(norm_matrix& matrix, const norm_request& request, compiled_walkers compiled) {
  if (compiled.columns && shape_for_columns_walker(matrix, request)) return walker_kind::columns;
  if (!compiled.planes || !suits_planes_walker(matrix, request))
    return compiled.transposing && find_transpositions(matrix, request) != 0 ? walker_kind::transposing
                                                                             : walker_kind::strided;
  if (merges_nothing(request) && matrix.row_axes == 2) {
    if (const norm_matrix apart = separate_planes(matrix); fits_packed_indices(apart, request)) matrix = apart;
  }
  return walker_kind::planes;
}

/// May reshape the matrix.
inline walker_kind choose_walker(norm_matrix& matrix, const norm_request& request, compiled_walkers compiled = {}) {
  if (matrix.rows == 0 || !fits_packed_indices(matrix, request)) return walker_kind::strided;
  const walker_kind walker = choose_packed_walker(matrix, request, compiled);
  const operand_layout& dy = matrix.operands[dy_operand];
  if (walker != walker_kind::strided || dy.base == nullptr || dy.row_strides[0] != 0 ||
      span_bytes(request, dy_operand) > int32_limit || request.needs_fusing_build() || request.format)
    return walker;

  // The gradient of a sum or of a mean over each plane. The columns walker needs one value for all of a sample.
  norm_matrix without = matrix;
  without.broadcast_dy = std::exchange(without.operands[dy_operand], {});
  compiled.transposing = false;
  compiled.columns &= (dy.column_stride | dy.row_strides[1] | dy.row_strides[2] | dy.row_strides[3]) == 0;
  const walker_kind other = choose_packed_walker(without, request, compiled);
  if (other != walker_kind::strided) matrix = without;
  return other;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
