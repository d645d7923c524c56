// What the host tells the shift kernels: the tensors, and a plan for each kernel. They have `unused` members in place
// of padding, since their bytes tell kernels with constant shapes apart.
#pragma once

#include "../../../shift_args.hpp"
#include "../../core/input_head.hpp"
#include "../../core/integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum shift_axis : int { sample_axis, channel_axis, depth_axis, height_axis, width_axis };

/// Strides count elements, and are 0 on axes of size 1.
struct shift_tensor {
  char* base = nullptr;
  int64_t strides[max_rank] = {};
};

/// What becomes of the values that are moved.
enum class shift_work : int {
  activates,
  differentiates, ///< They are multiplied by the activation's derivative at x.
  normalises,     ///< And then activates.
};

struct shift_norm {
  const void *mean = nullptr, *spread = nullptr, *gamma = nullptr, *beta = nullptr;
  int64_t sample_statistics = 0; ///< 0 if all samples share theirs.
  divisor<uint64_t> group_channels;
  double epsilon = 0;
  bool has_variance = false; ///< As its `spread`, which is otherwise rstd.
  bool float_parameters = false;
  char unused[6] = {};
};

/// A shift with all five axes. The spatial ones that a tensor lacks come first and have size 1.
struct shift_geometry {
  int64_t sizes[max_rank] = {1, 1, 1, 1, 1};
  shift_tensor source, target, x;
  int spatial_axes = 0;
  int direction = 1; ///< -1 in backward.
  shift_norm norm;

  template <class Predicate>
  [[nodiscard]] bool all_tensors(Predicate holds) const {
    return holds(source) && holds(target) && (x.base == nullptr || holds(x));
  }
};

/// What a block works out once for each channel of its box.
struct alignas(16) box_move {
  /// In bytes, from an element's own place to the one that it reads: in shared memory, or if it is odd, one more than
  /// that in the source.
  int64_t distance;
  std::uint16_t first_row, rows, first_column, columns; ///< The part of the box that is not border.
};

struct box_axis {
  int size = 1;
  int halo = 0;
  int staged = 1; ///< The box with its halo, or the whole axis if that is less.
  int pitch = 0;  ///< In shared memory, in bytes.
  divisor<uint64_t> boxes;
};

/// An axis along which the staged runs of the source lie apart.
struct run_axis {
  int64_t stride = 0; ///< In bytes.
  int pitch = 0;
  divisor<uint32_t> size;
};

struct shift_box_plan {
  static constexpr int threads = 256;
  static constexpr int longest_side = 1 << 15;

  input_head head;
  int64_t boxes = 0;
  int64_t blocks = 0;
  int shared_bytes = 0;
  int moves_offset = 0; ///< The staged source is at 0.
  box_axis axes[max_rank];

  int64_t source_bytes = 0;
  int run_bytes = 0;
  divisor<uint32_t> run_packs; ///< The most that a run can touch.
  int packs = 0;
  int run_axis_count = 0;
  run_axis run_axes[max_rank - 1];

  /// Threads spread over channels, rows and columns in the target's order. Each repeats its move in the box's samples,
  /// or else in its rows, and then they spread over one row only.
  int spread_axes[3] = {width_axis, height_axis, channel_axis};
  divisor<uint32_t> spread_sizes[2];
  int spread = 0;
  int repeat_axis = sample_axis;
  int unused = 0;
};

/// z = (x - centre) * scale + shift
template <class Real>
struct channel_norm {
  Real centre, scale, shift;
};

/// What a block works out once for each plane that it touches.
struct plane_move {
  int64_t source; ///< The element that lands on the plane's first. It may lie outside the tensor.
  int64_t target;
  int64_t x;
  int first_kept, end_kept;     ///< The elements of the rows that are not all border.
  int first_column, end_column; ///< The columns that are not border.
  uint32_t from_row_start;      ///< For a pack's worth of elements from the start of a row, whether each is in those.
};

struct shift_plane_plan {
  static constexpr int threads = 256;
  static constexpr int max_parts = 4;

  int64_t elements = 0; ///< Of the first part.
  int64_t last_part_elements = 0;
  int parts = 1;
  int norms_offset = 0; ///< In shared memory, after the moves: one for each plane and part.
  int64_t part_samples = 0;
  int64_t source_part_bytes = 0;
  uint64_t target_part_bytes = 0, x_part_bytes = 0;
  int64_t blocks = 0;
  divisor<uint64_t> wide_plane;
  divisor<uint32_t> plane, width;
  int outer_axes[3] = {depth_axis, channel_axis, sample_axis}; ///< Innermost first.
  divisor<uint32_t> outer_sizes[2];
  int steps = 1; ///< Packs a thread along the line. Above 1 only if there is one part.
  int shared_bytes = 0;
  bool source_is_dense = false; ///< The line of planes is the source itself.
  char unused[3] = {};
};

inline constexpr int max_pixel_threads = 512;

/// What a block works out once for each of its channels.
struct alignas(16) channel_move {
  int depth, rows, columns;
  int staged; ///< Whether the halo reaches that far.
};

/// Strides in packs. Sums of them fit 32 bits, even where a term wraps.
struct pixel_strides {
  uint32_t sample = 0, depth = 0, row = 0, column = 0;
};

/// One direction in the plane.
struct pixel_axis {
  int size = 1;
  int tile = 1;
  int halo = 0; ///< 0 if one tile spans the axis: the border needs no storage.
  divisor<uint32_t> tiles;
};

struct shift_pixel_plan {
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int moves_offset = 0; ///< The staged pixels are at 0, as [plane][row][column][pack].
  int pixel_packs = 1;
  int chunk_packs = 1;        ///< The packs of a pixel that a block takes.
  int pixel_threads_log2 = 0; ///< Threads a pixel.
  int planes = 1;             ///< Samples times depth.
  int tile_planes = 1;
  divisor<uint32_t> chunks, depth, staged_columns, threads_down;
  pixel_axis rows, columns;
  pixel_strides source, target, x;
  bool stages = false;     ///< Otherwise all reads go to global memory.
  bool transposed = false; ///< A plane of one row is walked along its width.
  char unused[6] = {};
};

/// The start of a kernel's arguments. Its pattern and its activation follow.
template <class Plan>
struct shift_parameters {
  Plan plan;
  shift_geometry geometry;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
