// What the host tells the kernel that writes the border of a padded y.
#pragma once

#include "../../../norm_types.hpp"
#include "../../core/integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_border_axes = max_rank - 2;
inline constexpr int border_threads = 256;

struct border_axis {
  int64_t size = 1; ///< Of the interior.
  int64_t before = 0;
  int64_t stride = 0; ///< In bytes, as are all that follow.
};

/// The border is one slab for each axis: its two ends, the interior of the axes before it, and all of those after it.
struct border_slab {
  int64_t end = 0; ///< Of its pixels, counted through all the slabs.
  divisor<uint64_t> sizes[max_border_axes];
};

struct border_parameters {
  char* base = nullptr;
  padding_mode mode = padding_mode::zeros;
  bool moves_packs = false; ///< Of channels. Otherwise a *piece* is one element.
  border_axis axes[max_border_axes];
  border_slab slabs[max_border_axes];
  /// Neighbouring threads take some pieces of a pixel if those lie together. Otherwise that is 1, and they take pixels.
  divisor<uint64_t> pieces;
  divisor<uint64_t> plane_threads; ///< Pieces times pixels.
  /// What is left of the samples and the channels counts as planes. A thread repeats its move in a few of them.
  divisor<uint64_t> sample_planes;
  int64_t planes = 0;
  int64_t splits = 0;
  int64_t piece_stride = 0, plane_stride = 0, sample_stride = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
