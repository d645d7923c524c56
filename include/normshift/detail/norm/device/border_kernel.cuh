// All of a padded y that is a copy: its border, its cached frames, and the next cache. This runs once a norm has
// written the interior, since a launch of its own costs less than code for it in every step of every kernel.
// tiles/storage/row_ends.cuh has the exception.
#pragma once

#include "../../device/elements.cuh"
#include "border_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

using border_place = registers<int64_t, max_border_axes>;

/// One thread's work.
struct border_run {
  int64_t pixel, piece, sample, first_plane, planes;

  NORMSHIFT_DEVICE border_run(const border_tiling& tiling, int64_t thread) {
    const division<int64_t> run = divide(thread, tiling.run_threads);
    const division<int64_t> in_plane = divide(run.remainder, tiling.pieces);
    const division<int64_t> in_batch = divide(run.quotient, tiling.sample_runs);
    pixel = in_plane.quotient;
    piece = in_plane.remainder;
    sample = in_batch.quotient;
    first_plane = in_batch.remainder * tiling.run_planes;
    planes = smaller(tiling.run_planes, tiling.sample_planes - first_plane);
  }

  NORMSHIFT_DEVICE char* start_in(const border_tensor& tensor, const border_place& at) const {
    int64_t offset = sample * tensor.sample_stride + first_plane * tensor.plane_stride + piece * tensor.piece_stride;
    unrolled<max_border_axes>([&](int axis) { offset += at[axis] * tensor.strides[axis]; });
    return tensor.base + offset;
  }
};

NORMSHIFT_DEVICE border_place place_in_box(int64_t pixel, const divisor<uint64_t>* sizes) {
  const division<int64_t> row = divide(pixel, sizes[2]);
  const division<int64_t> frame = divide(row.quotient, sizes[1]);
  return {{frame.quotient, frame.remainder, row.remainder}};
}

template <class Piece>
inline constexpr int batch_of = border_batch(sizeof(Piece));

/// A copy of one piece in each plane of a run.
struct border_move {
  char* target;
  const char* source; ///< Null for zeros.
  int64_t target_stride, source_stride;

  template <class Piece>
  NORMSHIFT_DEVICE void copy(int64_t planes) const {
    constexpr int batch = batch_of<Piece>;
    NORMSHIFT_NO_UNROLL
    for (int64_t first = 0; first < planes; first += batch) {
      const auto count = static_cast<int>(smaller<int64_t>(planes - first, batch));
      const auto pieces = registers<Piece, batch>::made_by([&](int i) {
        return i < count && source != nullptr ? *reinterpret_cast<const Piece*>(source + (first + i) * source_stride)
                                              : Piece{};
      });
      unrolled<batch>([&](int i) {
        if (i < count) *reinterpret_cast<Piece*>(target + (first + i) * target_stride) = pieces[i];
      });
    }
  }
};

struct border_kernel {
  using arguments = border_parameters;
  static constexpr int threads = 4 * border_threads;

  NORMSHIFT_DEVICE static void run(const arguments& parameters) {
    for_each_in_grid(parameters.tiling.threads, [&](int64_t thread) {
      // From the end, so that the next cache comes first, while L2 still has the frames that were written last.
      const border_run run(parameters.tiling, parameters.tiling.threads - 1 - thread);
      const border_move move = find_move(parameters, run);
      const int bytes = parameters.tiling.piece_bytes;
      wait_for_previous_kernel();
      if (bytes == pack_bytes) move.copy<pack_bits>(run.planes);
      if (bytes == 8) move.copy<uint64_t>(run.planes);
      if (bytes == 4) move.copy<uint32_t>(run.planes);
      if (bytes == 2) move.copy<std::uint16_t>(run.planes);
      if (bytes == 1) move.copy<std::uint8_t>(run.planes);
    });
  }

private:
  NORMSHIFT_DEVICE static border_move find_move(const arguments& parameters, const border_run& run) {
    int own = 0;
    unrolled<max_border_axes>([&](int i) { own += run.pixel >= parameters.slabs[i].end ? 1 : 0; });
    const border_slab& slab = parameters.slabs[own];
    const bool is_next_cache = own == max_border_axes;
    border_place target = place_in_box(run.pixel - (own > 0 ? parameters.slabs[own - 1].end : 0), slab.sizes);
    border_place source; // In the interior.
    bool is_outside = false;
    unrolled<max_border_axes>([&](int axis) {
      const auto [size, before, after] = parameters.axes[axis];
      const int64_t cached = axis == 0 ? parameters.cached_frames : 0;
      int64_t inside = target[axis] + (axis < own ? cached : -before);
      if (axis == own && inside >= cached) inside += size - cached;
      if (is_next_cache) inside = target[axis] + size - static_cast<int64_t>(slab.sizes[axis].value);
      if (!is_next_cache) target[axis] = before + inside;
      const auto edge = clamped<int64_t>(inside, 0, size - 1);
      is_outside |= inside < 0 || inside >= size;
      source[axis] = parameters.mode == padding_mode::reflect ? 2 * edge - inside : edge;
    });
    const bool is_cached = source[0] < parameters.cached_frames && source[0] >= 0;
    if (!is_cached) unrolled<max_border_axes>([&](int axis) { source[axis] += parameters.axes[axis].before; });
    const border_tensor& from = is_cached ? parameters.cache : parameters.y;
    const border_tensor& to = is_next_cache ? parameters.next_cache : parameters.y;
    const bool is_zero = is_outside && parameters.mode == padding_mode::zeros;
    return {run.start_in(to, target), is_zero ? nullptr : run.start_in(from, source), to.plane_stride,
            from.plane_stride};
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
