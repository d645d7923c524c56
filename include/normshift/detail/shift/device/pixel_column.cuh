// The column of pixels that a thread has in channels-last, and the pack that it takes of each.
#pragma once

#include "operation.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct pixel_column {
  const shift_pixel_plan& plan;
  int first_pack, packs; ///< Of the block's chunk.
  int chunk_pack;        ///< This thread's pack in the chunk.
  int sample, depth, column;
  int top;     ///< The tile's first row.
  int down;    ///< Threads that share a column take its rows in turns.
  int slot;    ///< Where row `top` of this column is staged, in bytes.
  bool reads;  ///< The column lies in the tensor...
  bool writes; ///< ...and not in the halo.

  NORMSHIFT_DEVICE explicit pixel_column(const shift_pixel_plan& chosen) : plan(chosen) {
    const auto [tile, chunk] = divide(block_index(), plan.chunks);
    const auto [band, column_tile] = divide(tile, plan.columns.tiles);
    const auto [plane_group, row_tile] = divide(band, plan.rows.tiles);
    const auto [line, staged_column] = divide(thread_index() >> plan.pixel_threads_log2, plan.staged_columns);
    const auto [tile_plane, turn] = divide(line, plan.threads_down);
    const int plane = plane_group * plan.tile_planes + tile_plane;
    const division<int> frame = divide(plane, plan.depth);

    first_pack = chunk * plan.chunk_packs;
    packs = smaller(plan.chunk_packs, plan.pixel_packs - first_pack);
    chunk_pack = thread_index() & ((1 << plan.pixel_threads_log2) - 1);
    sample = frame.quotient;
    depth = frame.remainder;
    column = column_tile * plan.columns.tile + staged_column - plan.columns.halo;
    top = row_tile * plan.rows.tile;
    down = turn;
    slot = (tile_plane * (plan.rows.tile + 2 * plan.rows.halo) + plan.rows.halo) * row_bytes() +
           staged_column * pixel_bytes() + chunk_pack * pack_bytes;
    reads = chunk_pack < packs && tile_plane < plan.tile_planes && plane < plan.planes &&
            is_index(column, plan.columns.size);
    writes = reads && is_index(staged_column - plan.columns.halo, plan.columns.tile);
  }

  NORMSHIFT_DEVICE int pixel_bytes() const { return pack_bytes << plan.pixel_threads_log2; }
  NORMSHIFT_DEVICE int row_bytes() const { return static_cast<int>(plan.staged_columns.value) * pixel_bytes(); }
  NORMSHIFT_DEVICE int row_step() const { return static_cast<int>(plan.threads_down.value); }

  /// From a tensor's start to this thread's pack in a row, of its own column or of the one that `move` reads.
  NORMSHIFT_DEVICE uint64_t bytes_to(const pixel_strides& strides, int row, const channel_move& move = {}) const {
    const auto wrap = [](int index) { return static_cast<uint32_t>(index); };
    const uint32_t row_zero = wrap(first_pack + chunk_pack) + wrap(sample) * strides.sample +
                              wrap(depth + move.depth) * strides.depth + wrap(move.rows) * strides.row +
                              wrap(column + move.columns) * strides.column;
    return uint64_t{row_zero + wrap(row) * strides.row} * pack_bytes;
  }

  /// The rows that a channel moves, or so many that none is left inside, if this column is all border for it.
  NORMSHIFT_DEVICE int rows_moved(const channel_move& move) const {
    const bool inside = is_index(column + move.columns, plan.columns.size) &&
                        is_index(depth + move.depth, static_cast<int>(plan.depth.value));
    return inside ? move.rows : plan.rows.size;
  }

  /// This thread's share of the tile's rows, and of `margin` more on each side.
  template <class Visit>
  NORMSHIFT_DEVICE void for_each_row(int margin, Visit visit) const {
    const int end = smaller(top + plan.rows.tile + margin, plan.rows.size);
    NORMSHIFT_NO_UNROLL
    for (int row = larger(top - margin, 0) + down; row < end; row += row_step()) visit(row);
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
