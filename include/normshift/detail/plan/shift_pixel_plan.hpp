// Shift in channels-last. Each block takes a box of pixels and up to 128 bytes of their channels.
#pragma once

#include "shift_plane_plan.hpp"

#include <limits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Coordinates within a box share one word, ten bits each, which bounds its sides.
inline constexpr int max_box_side = 256;
inline constexpr int max_pixel_threads = 512;

/// The coordinates of a box that pass a test on all three axes. See `make_window`.
struct box_window {
  uint32_t above;
  uint32_t below;
};

/// What a block works out once for each of its channels.
struct channel_move {
  int64_t source_bytes; ///< From an element to the one that lands on it.
  box_window kept;      ///< The pixels that are not border.
  int staged_bytes;     ///< The same distance in the staged box.
  bool staged;          ///< Whether the halo reaches that far.
};

/// Samples, then depth, height and width.
struct pixel_box {
  divisor<uint32_t> sides[max_spatial_axes];
  int sample_pixels = 1;
};

struct shift_pixel_plan {
  int64_t blocks = 0;
  int threads = 256;
  int shared_bytes = 0;
  int moves_offset = 0; ///< The staged box is at 0.
  int samples = 1;      ///< In a tile.
  int chunk_packs = 1;  ///< The packs of a pixel that a block takes.
  int lanes_log2 = 0;   ///< Threads a pixel, and packs from one staged pixel to the next.
  int halo[max_spatial_axes] = {};
  bool stages = false; ///< Otherwise all reads go to global memory.
  divisor<uint32_t> chunks, tiles[max_spatial_axes];
  pixel_box tile, staged;
};

inline bool suits_pixel_kernel(const shift_request& request, const shift_geometry& geometry) {
  const int64_t pack = pack_bytes / request.element_bytes;
  const auto fits = [&](const untyped_view& view) { return has_32_bit_pack_offsets(view.desc, request.element_bytes); };
  return geometry.sizes[channel_axis] % pack == 0 && element_count(request.source.desc) / pack <= int32_limit / 2 &&
         fits(request.source) && fits(request.target) && fits(request.x) &&
         geometry.all_tensors([&](const shift_tensor& tensor) {
           const int64_t* strides = tensor.strides;
           return is_pack_aligned(tensor.base) && strides[channel_axis] == 1 &&
                  (strides[sample_axis] | strides[depth_axis] | strides[height_axis] | strides[width_axis]) % pack == 0;
         });
}

struct tile_sides {
  int64_t sides[max_spatial_axes] = {};
  int64_t halo[max_spatial_axes] = {}; ///< 0 on an axis that the tile spans: the border needs no storage.

  [[nodiscard]] int64_t staged(int axis) const { return sides[axis] + 2 * halo[axis]; }
  [[nodiscard]] int64_t pixels() const { return sides[0] * sides[1] * sides[2]; }
  [[nodiscard]] int64_t staged_pixels() const { return staged(0) * staged(1) * staged(2); }
};

/// Halves the side that costs least until the staged box is small enough. False if halos alone are too large.
inline bool fit_tile(const int64_t* sizes, const int64_t* reach, int64_t most_pixels, tile_sides& tile) {
  const auto with_side = [&](tile_sides other, int axis, int64_t limit) {
    other.sides[axis] = ceil_div(sizes[axis], ceil_div(sizes[axis], limit));
    other.halo[axis] = other.sides[axis] < sizes[axis] ? reach[axis] : 0;
    return other;
  };
  for (int axis = 0; axis < max_spatial_axes; ++axis) {
    const int64_t limit = sizes[axis] <= max_box_side ? max_box_side : max_box_side - 2 * reach[axis];
    if (limit < 1) return false;
    tile = with_side(tile, axis, limit);
  }
  while (tile.staged_pixels() > most_pixels) {
    tile_sides best = tile;
    double least_waste = std::numeric_limits<double>::infinity();
    for (int axis = 0; axis < max_spatial_axes; ++axis) {
      const tile_sides halved = with_side(tile, axis, ceil_div(tile.sides[axis], 2));
      const double waste = static_cast<double>(halved.staged_pixels()) / static_cast<double>(halved.pixels());
      if (halved.staged(axis) >= tile.staged(axis) || waste >= least_waste) continue;
      best = halved;
      least_waste = waste;
    }
    constexpr double most_waste = 6; // Past this, reading each element from global memory is no slower.
    if (least_waste > most_waste) return false;
    tile = best;
  }
  return true;
}

inline pixel_box make_box(int64_t depth, int64_t height, int64_t width) {
  return {{make_divisor<uint32_t>(depth), make_divisor<uint32_t>(height), make_divisor<uint32_t>(width)},
          static_cast<int>(depth * height * width)};
}

inline shift_pixel_plan plan_pixel_shift(const shift_request& request, const shift_geometry& geometry,
                                         const shift_hint& hint, const device_limits& device) {
  const int64_t* sizes = geometry.sizes + depth_axis;
  const int64_t packs = geometry.sizes[channel_axis] * request.element_bytes / pack_bytes;
  int64_t reach[max_spatial_axes] = {};
  for (int axis = 0; axis < geometry.spatial_axes; ++axis) {
    const int place = axis + max_spatial_axes - geometry.spatial_axes;
    reach[place] = std::clamp<int64_t>(hint.reach.along[axis], 0, sizes[place] - 1);
  }

  shift_pixel_plan plan;
  const int64_t chunks = ceil_div(packs, shift_tune[2] != 0 ? shift_tune[2] : 8);
  plan.chunk_packs = static_cast<int>(ceil_div(packs, chunks));
  plan.lanes_log2 = ceil_log2(plan.chunk_packs);
  const int pixel_bytes = pack_bytes << plan.lanes_log2;
  const int moves_bytes = (pixel_bytes / request.element_bytes) * static_cast<int>(sizeof(channel_move));

  const int halo_budget =
      std::min(shift_tune[3] != 0 ? shift_tune[3] * 1024 : 72 * 1024, shared_budget(device, 1) - moves_bytes);
  const int plain_budget = shift_tune[4] != 0 ? shift_tune[4] * 1024 : 16 * 1024;
  tile_sides tile;
  plan.stages = reach[0] + reach[1] + reach[2] > 0 && fit_tile(sizes, reach, halo_budget / pixel_bytes, tile);
  if (!plan.stages) {
    std::fill(std::begin(reach), std::end(reach), 0);
    fit_tile(sizes, reach, plain_budget / pixel_bytes, tile);
  }
  plan.samples = static_cast<int>(
      std::clamp<int64_t>(plain_budget / pixel_bytes / tile.staged_pixels(), 1, geometry.sizes[sample_axis]));

  plan.chunks = make_divisor<uint32_t>(chunks);
  plan.blocks = chunks * ceil_div(geometry.sizes[sample_axis], plan.samples);
  for (int axis = 0; axis < max_spatial_axes; ++axis) {
    plan.tiles[axis] = make_divisor<uint32_t>(ceil_div(sizes[axis], tile.sides[axis]));
    plan.blocks *= plan.tiles[axis].value;
    plan.halo[axis] = static_cast<int>(tile.halo[axis]);
  }
  plan.tile = make_box(tile.sides[0], tile.sides[1], tile.sides[2]);
  plan.staged = make_box(tile.staged(0), tile.staged(1), tile.staged(2));
  plan.moves_offset = plan.stages ? plan.samples * plan.staged.sample_pixels * pixel_bytes : 0;
  plan.shared_bytes = plan.moves_offset + moves_bytes;
  if (shift_tune[5] != 0) plan.threads = shift_tune[5];
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
