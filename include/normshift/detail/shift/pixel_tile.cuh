// The box of pixels and the chunk of channels that a block has in channels-last, and the coordinates within it.
#pragma once

#include "../plan/shift_pixel_plan.hpp"
#include "operation.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A pixel of a box.
struct box_place {
  int sample;
  registers<int, max_spatial_axes> along;

  NORMSHIFT_DEVICE box_place(const pixel_box& box, int pixel) : sample(pixel) {
    unrolled<max_spatial_axes>([&](int i) {
      const int axis = max_spatial_axes - 1 - i;
      const division<int> split = divide(sample, box.sides[axis]);
      along[axis] = split.remainder;
      sample = split.quotient;
    });
  }

  NORMSHIFT_DEVICE uint32_t packed() const {
    return static_cast<uint32_t>((along[0] * 1024 + along[1]) * 1024 + along[2]);
  }
};

/// The coordinates p of a box at `corner` for which corner + p lies inside the tensor. Adding p to `above`, and taking
/// it from `below`, each leave the top bit of a ten-bit field set if that bound holds. One test then covers six bounds.
NORMSHIFT_DEVICE box_window make_window(const shift_geometry& geometry,
                                        const registers<int, max_spatial_axes>& corner) {
  box_window window = {};
  unrolled<max_spatial_axes>([&](int axis) {
    const int first = clamped(-corner[axis], 0, max_box_side);
    const int end = clamped(static_cast<int>(geometry.sizes[depth_axis + axis]) - corner[axis], 0, max_box_side);
    window.above = window.above * 1024 + static_cast<uint32_t>(512 - first);
    window.below = window.below * 1024 + static_cast<uint32_t>(511 + end);
  });
  return window;
}

NORMSHIFT_DEVICE bool contains(const box_window& window, uint32_t packed) {
  constexpr uint32_t top_bits = 1U << 29 | 1U << 19 | 1U << 9;
  return (~((window.above + packed) & (window.below - packed)) & top_bits) == 0;
}

template <class T>
struct pixel_tile {
  const shift_geometry& geometry;
  const shift_pixel_plan& plan;
  registers<int, max_spatial_axes> corner;
  int first_sample;
  int samples;
  int first_pack;
  int packs;

  NORMSHIFT_DEVICE pixel_tile(const shift_geometry& shape, const shift_pixel_plan& chosen)
      : geometry(shape), plan(chosen) {
    division<int> split = divide(block_index(), plan.chunks);
    first_pack = split.remainder * plan.chunk_packs;
    packs = smaller(plan.chunk_packs, static_cast<int>(geometry.sizes[channel_axis] / pack_elements<T>) - first_pack);
    unrolled<max_spatial_axes>([&](int i) {
      const int axis = max_spatial_axes - 1 - i;
      split = divide(split.quotient, plan.tiles[axis]);
      corner[axis] = split.remainder * static_cast<int>(plan.tile.sides[axis].value);
    });
    first_sample = split.quotient * plan.samples;
    samples = smaller(plan.samples, static_cast<int>(geometry.sizes[sample_axis]) - first_sample);
  }

  /// Which pack of the chunk this thread has, in every pixel that it visits.
  NORMSHIFT_DEVICE int unit() const { return thread_index() & ((1 << plan.lanes_log2) - 1); }

  /// Calls `visit(pixel, place)` for this thread's share of the pixels that lie in the tensor, of a box at `origin`.
  template <class Visit>
  NORMSHIFT_DEVICE void for_each_pixel(const pixel_box& box, const registers<int, max_spatial_axes>& origin,
                                       Visit visit) const {
    if (unit() >= packs) return;
    const box_window inside = make_window(geometry, origin);
    NORMSHIFT_NO_UNROLL
    for (int pixel = thread_index() >> plan.lanes_log2; pixel < samples * box.sample_pixels;
         pixel += block_threads() >> plan.lanes_log2) {
      const box_place place(box, pixel);
      if (contains(inside, place.packed())) visit(pixel, place);
    }
  }

  /// From a tensor's start to this thread's pack of a pixel. The sum fits 32 bits, even where its terms wrap.
  NORMSHIFT_DEVICE uint64_t bytes_to(const shift_tensor& tensor, const registers<int, max_spatial_axes>& origin,
                                     const box_place& place) const {
    const auto packs_along = [&](int axis, int steps) {
      return static_cast<uint32_t>(steps) *
             static_cast<uint32_t>(static_cast<uint64_t>(tensor.strides[axis]) / pack_elements<T>);
    };
    uint32_t fixed = static_cast<uint32_t>(first_pack + unit()) + packs_along(sample_axis, first_sample);
    uint32_t moving = packs_along(sample_axis, place.sample);
    unrolled<max_spatial_axes>([&](int axis) {
      fixed += packs_along(depth_axis + axis, origin[axis]);
      moving += packs_along(depth_axis + axis, place.along[axis]);
    });
    return uint64_t{fixed + moving} * pack_bytes;
  }

  /// The bytes that so many steps on each axis cover in the staged box.
  NORMSHIFT_DEVICE int staged_bytes(int sample, const registers<int, max_spatial_axes>& steps) const {
    int pixels = sample;
    unrolled<max_spatial_axes>(
        [&](int axis) { pixels = pixels * static_cast<int>(plan.staged.sides[axis].value) + steps[axis]; });
    return pixels * (pack_bytes << plan.lanes_log2);
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
