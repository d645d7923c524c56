// Shift in channels-last. A block takes a rectangle of pixels, in one plane or several, and a chunk of their channels.
// Each thread keeps to one pack of one column of pixels, and walks down its rows.
#pragma once

#include "plane_plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline bool suits_pixel_kernel(const shift_request& request, const shift_geometry& geometry) {
  const int64_t pack = pack_bytes / request.element_bytes;
  const auto fits = [&](const untyped_view& view) { return has_32_bit_pack_offsets(view.desc, request.element_bytes); };
  return geometry.sizes[channel_axis] % pack == 0 && element_count(request.source.desc) / pack <= int32_limit / 4 &&
         fits(request.source) && fits(request.target) && fits(request.x) &&
         geometry.all_tensors([&](const shift_tensor& tensor) {
           const int64_t* strides = tensor.strides;
           return is_pack_aligned(tensor.base) && strides[channel_axis] == 1 &&
                  (strides[sample_axis] | strides[depth_axis] | strides[height_axis] | strides[width_axis]) % pack == 0;
         });
}

/// Equal tiles that with their halo are at most `most` long. False if the halo would leave them too little.
inline bool tile_axis(int64_t size, int64_t reach, int64_t most, pixel_axis& axis) {
  const int64_t longest = size <= most ? size : most - 2 * reach;
  if (longest < 1 || (size > most && longest * 3 < most)) return false;
  const int64_t tile = ceil_div(size, ceil_div(size, longest));
  axis = {static_cast<int>(size), static_cast<int>(tile), static_cast<int>(tile < size ? reach : 0),
          make_divisor<uint32_t>(ceil_div(size, tile))};
  return true;
}

struct pixel_reach {
  int64_t rows = 0, columns = 0;
};

/// The most that a block takes of each pixel, in packs, and of each row, in threads.
struct tile_limits {
  int chunk_packs, row_threads;
};

/// Whole lines of 128 bytes move up to 15% faster than halves. Those leave more room for a halo, and make more blocks.
inline constexpr tile_limits whole_lines = {8, max_pixel_threads / 2};
/// Where every other pixel starts inside a sector, two lines split half as many of those.
inline constexpr tile_limits double_lines = {16, max_pixel_threads / 2};
inline constexpr tile_limits half_lines = {4, max_pixel_threads};
inline constexpr tile_limits unstaged = {8, max_pixel_threads};

/// Cuts the planes into tiles for channels that move this far. False if the halo leaves no room for one.
inline bool tile_planes(shift_pixel_plan& plan, int64_t rows, int64_t columns, const pixel_reach& reach,
                        const tile_limits& limits, const device_limits& device) {
  plan.stages = reach.rows + reach.columns > 0;
  const int64_t chunks = ceil_div(plan.pixel_packs, limits.chunk_packs);
  plan.chunks = make_divisor<uint32_t>(chunks);
  // Chunks that split a sector between them are up to a quarter slower. With an odd number of packs they have to.
  plan.chunk_packs = static_cast<int>(round_up(ceil_div(plan.pixel_packs, chunks), plan.pixel_packs % 2 == 0 ? 2 : 1));
  plan.pixel_threads_log2 = ceil_log2(plan.chunk_packs);
  if (!tile_axis(columns, reach.columns, limits.row_threads >> plan.pixel_threads_log2, plan.columns)) return false;

  const int row_threads = (plan.columns.tile + 2 * plan.columns.halo) << plan.pixel_threads_log2;
  // Small blocks, so that an SM has some loading while others store: 128 threads gain up to 9% on 256.
  const int most_threads_down = (std::max)(1, 128 / row_threads);
  constexpr int steps = 8; // Enough to spread the cost of starting a thread.
  const int most_move_bytes = plan.chunk_packs * (pack_bytes / 2) * static_cast<int>(sizeof(channel_move));
  const auto rows_that_fit = [&](int blocks_per_sm) {
    return (shared_budget(device, blocks_per_sm) - most_move_bytes) / (row_threads * pack_bytes);
  };
  const int64_t wanted_rows = int64_t{steps} * most_threads_down + 8 * reach.rows;
  // An SM takes as many blocks as it can without half of their rows being halo.
  int blocks_per_sm = 4;
  while (blocks_per_sm > 1 && rows_that_fit(blocks_per_sm) < (std::min)(rows, 4 * reach.rows)) blocks_per_sm /= 2;
  if (!tile_axis(rows, reach.rows, std::min<int64_t>(wanted_rows, rows_that_fit(blocks_per_sm)), plan.rows))
    return false;

  // A small tensor is all latency, so there threads take fewer steps, and planes get a block each. Each
  // thread also has to get ready, so 256 of them gain 5 to 14% on 512.
  const int64_t tiles = chunks * plan.columns.tiles.value * plan.rows.tiles.value;
  const int64_t planes_an_sm = std::max<int64_t>(1, tiles * plan.planes / (2 * int64_t{device.sms}));
  const int staged_rows = plan.rows.tile + 2 * plan.rows.halo;
  const int64_t threads_down = tiles * plan.planes <= device.sms
                                   ? std::clamp(256 / row_threads, 1, plan.rows.tile)
                                   : std::min<int64_t>(most_threads_down, ceil_div(plan.rows.tile, steps));
  plan.tile_planes =
      static_cast<int>(std::max<int64_t>(1, std::min<int64_t>({most_threads_down / threads_down, planes_an_sm,
                                                               plan.planes, rows_that_fit(1) / staged_rows})));
  plan.threads_down = make_divisor<uint32_t>(threads_down);
  plan.staged_columns = make_divisor<uint32_t>(row_threads >> plan.pixel_threads_log2);
  plan.threads = static_cast<int>(round_up(row_threads * threads_down * plan.tile_planes, warp_size));
  plan.blocks = tiles * ceil_div(plan.planes, plan.tile_planes);
  plan.moves_offset = plan.stages ? plan.tile_planes * staged_rows * row_threads * pack_bytes : 0;
  return true;
}

inline shift_pixel_plan plan_pixel_shift(const shift_request& request, const shift_geometry& geometry,
                                         const shift_hint& hint, const device_limits& device) {
  const int pack = pack_bytes / request.element_bytes;
  shift_pixel_plan plan;
  plan.transposed = geometry.sizes[height_axis] == 1;
  const int row_axis = plan.transposed ? width_axis : height_axis;
  const int column_axis = plan.transposed ? height_axis : width_axis;
  const auto strides_of = [&](const shift_tensor& tensor) {
    const auto along = [&](int axis) { return static_cast<uint32_t>(tensor.strides[axis] / pack); };
    return pixel_strides{along(sample_axis), along(depth_axis), along(row_axis), along(column_axis)};
  };
  plan.source = strides_of(geometry.source);
  plan.target = strides_of(geometry.target);
  plan.x = strides_of(geometry.x);
  plan.pixel_packs = static_cast<int>(geometry.sizes[channel_axis] / pack);
  plan.planes = static_cast<int>(geometry.sizes[sample_axis] * geometry.sizes[depth_axis]);
  plan.depth = make_divisor<uint32_t>(geometry.sizes[depth_axis]);

  const int64_t rows = geometry.sizes[row_axis];
  const int64_t columns = geometry.sizes[column_axis];
  const pixel_reach reach = {reach_along(geometry, hint, row_axis), reach_along(geometry, hint, column_axis)};
  const auto tile = [&](const tile_limits& limits) {
    return reach.rows + reach.columns > 0 && tile_planes(plan, rows, columns, reach, limits, device);
  };
  const auto tile_well = [&](const tile_limits& limits, int halos) {
    return tile(limits) && plan.blocks >= device.sms && plan.columns.tile >= halos * plan.columns.halo &&
           plan.rows.tile >= 2 * plan.rows.halo;
  };
  const bool is_tiled = (plan.pixel_packs % 2 != 0 && tile_well(double_lines, 8)) || tile_well(whole_lines, 2);
  if (!is_tiled && !tile(half_lines)) tile_planes(plan, rows, columns, {}, unstaged, device);
  plan.shared_bytes = plan.moves_offset + plan.chunk_packs * pack * static_cast<int>(sizeof(channel_move));
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
