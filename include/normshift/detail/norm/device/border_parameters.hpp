// What the host tells the kernels that write the border of y, and that fold the border of dy.
#pragma once

#include "../../../norm_types.hpp"
#include "../../core/integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_border_axes = max_rank - 2;
inline constexpr int border_threads = 256;

/// The loads that a thread has in flight.
constexpr int border_batch(int piece_bytes) { return piece_bytes > 4 ? 4 : 8; }

/// Cached frames count as the first of the interior.
struct border_axis {
  int64_t size = 1; ///< Of the interior.
  int64_t before = 0;
  int64_t after = 0;
};

/// A *piece* is a pack of channels, or else one element. A *plane* is a few pieces of each pixel of a sample, which
/// neighbouring threads take. Strides count bytes.
struct border_tensor {
  char* base = nullptr;
  int64_t sample_stride = 0, plane_stride = 0, piece_stride = 0;
  int64_t strides[max_border_axes] = {};
};

/// Each thread takes one piece of one pixel, in a run of planes.
struct border_tiling {
  divisor<uint64_t> pieces;
  divisor<uint64_t> run_threads; ///< Pieces times pixels.
  divisor<uint64_t> sample_runs;
  int64_t run_planes = 0;
  int64_t sample_planes = 0;
  int64_t threads = 0;
  int piece_bytes = 0;
};

/// A box of pixels.
struct border_slab {
  int64_t end = 0; ///< Of its pixels, counted through all the slabs.
  divisor<uint64_t> sizes[max_border_axes];
};

struct border_parameters {
  border_tiling tiling;
  padding_mode mode = padding_mode::zeros;
  border_axis axes[max_border_axes];
  int64_t cached_frames = 0;
  /// One for each axis, with its two ends, the interior of the axes before it, and all of those after it. Cached frames
  /// are in the first. The last is the next cache.
  border_slab slabs[max_border_axes + 1];
  border_tensor y, cache, next_cache;
};

struct border_fold_parameters {
  border_tiling tiling;
  padding_mode mode = padding_mode::zeros;
  border_axis axes[max_border_axes];
  int64_t cached_frames = 0;
  divisor<uint64_t> sizes[max_border_axes]; ///< Of x.
  border_tensor dy, dy2, folded;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
