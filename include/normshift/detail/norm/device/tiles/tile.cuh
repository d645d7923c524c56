// Where a block and a thread stand in the matrix.
#pragma once

#include "../launch_features.cuh"
#include "../reduce/subwarp_reduce.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A launch, as a walker's kernel sees it.
template <class Walker>
struct tile_launch {
  const typename Walker::parameters_type& parameters;
  operand_records<typename Walker::record> records;
  launch_features features;
};

// The strided walker has these in 64 bits.
NORMSHIFT_DEVICE const auto& slicing_of(const norm_parameters& parameters) { return parameters.slicing; }
NORMSHIFT_DEVICE const auto& slicing_of(const strided_parameters& parameters) { return parameters.strided.slicing; }
NORMSHIFT_DEVICE const auto& extents_of(const norm_parameters& parameters) { return parameters.extents; }
NORMSHIFT_DEVICE const auto& extents_of(const strided_parameters& parameters) { return parameters.strided.extents; }
NORMSHIFT_DEVICE const auto& sample_columns_of(const norm_parameters& parameters) {
  return parameters.tiling.sample_columns;
}
NORMSHIFT_DEVICE const auto& sample_columns_of(const strided_parameters& parameters) {
  return parameters.strided.sample_columns;
}

/// A block does its `own` work, unless a grid has to take turns: see exchange/roll_call.cuh.
enum class turn_kind : int { own, sends, applies, sums, none };

/// In one register, which is all that the general builds can spare. A grid has far fewer than 2^16 blocks.
class block_turn {
public:
  block_turn() = default;
  NORMSHIFT_DEVICE block_turn(turn_kind kind, int block) : bits_(static_cast<int>(kind) << 16 | block) {}

  NORMSHIFT_DEVICE turn_kind kind() const { return static_cast<turn_kind>(bits_ >> 16); }
  /// The one whose work this is.
  NORMSHIFT_DEVICE int block() const { return bits_ == 0 ? block_index() : bits_ & 0xffff; }

private:
  int bits_ = 0;
};

struct block_role {
  block_turn turn;
  int team;
  int rank; ///< In the team.
  int column_split, row_split;
};

NORMSHIFT_DEVICE block_role find_block_role(const norm_tiling& tiling, const block_turn& turn) {
  const auto [team, rank] = divide(turn.block(), tiling.team_size);
  const auto [row_split, column_split] = divide(rank, tiling.column_splits);
  return {turn, team, rank, column_split, row_split};
}

struct thread_role : block_role {
  int thread;
  int across, down; ///< Its place in the tile's rectangle of threads.
  bool in_tile;     ///< False for the threads that only fill up the last warp.
  /// Numbers the threads from the last warp to the first. Work for a few threads is handed out in this order: the last
  /// warps often have a row less than the others, and the first serves a grid's barriers.
  int from_end;
};

/// Worked out anew for each tile. All that follows from it would otherwise be held in registers throughout.
NORMSHIFT_DEVICE thread_role find_role(const norm_tiling& tiling, const launch_features& features,
                                       const block_role& block) {
  const int thread = hidden_from_optimiser(thread_index());
  const bool row_major = features.has(feature::row_major);
  const int paired = features.has(feature::paired_rows) ? 1 : 0;
  const auto [slow, fast] = divide(thread >> paired, tiling.neighbours);
  const int across = row_major ? fast : slow;
  const int down = row_major ? (slow << paired) + (thread & paired) : fast;
  const bool in_tile = across < tiling.threads_across && down < tiling.threads_down;
  return {block, thread, across, down, in_tile, tiling.threads - 1 - (thread ^ (warp_size - 1))};
}

/// One column of a tile.
template <class Index>
struct column_place {
  Index sample, channel;
  Index statistic;    ///< Where its mean is, in the caller's arrays.
  int domain;         ///< Counted within the tile.
  bool first_in_tile; ///< True for one column of each domain in the tile,
  bool first_in_grid; ///< and for one column of each statistic in the whole launch.
};

/// A block's share of one slice.
template <class Walker>
class block_tile {
public:
  using index = typename Walker::index;
  static constexpr int thread_columns = Walker::columns;

  NORMSHIFT_DEVICE block_tile(const tile_launch<Walker>& launch, const block_role& block, index slice)
      : features(launch.features), tiling(launch.parameters.tiling), extents(extents_of(launch.parameters)),
        run_columns(launch.parameters.run_columns), shared(launch.parameters.shared),
        role(find_role(tiling, features, block)), first_domain(slice * slicing_of(launch.parameters).slice_domains),
        sample_columns_(sample_columns_of(launch.parameters)), channels_(launch.parameters.channels) {
    const norm_slicing<index>& slicing = slicing_of(launch.parameters);
    const int most_columns = tiling.threads_across * thread_columns;
    const index end = smaller((slice + 1) * extents.slice_columns, extents.columns);
    first_column = slice * extents.slice_columns + index{role.column_split} * most_columns;
    columns = static_cast<int>(smaller<index>(end - first_column, most_columns));
    domains = static_cast<int>(smaller<index>(slicing.slice_domains, slicing.domains - first_domain));
  }

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return features.has(any_of); }
  NORMSHIFT_DEVICE bool takes_turns() const { return has(feature::grid) && role.turn.kind() != turn_kind::own; }
  /// Such a turn writes nothing but its messages, since a later one reads the same tile.
  NORMSHIFT_DEVICE bool only_sends() const { return has(feature::grid) && role.turn.kind() == turn_kind::sends; }

  /// The sample that a column of the tile belongs to, and its position there.
  NORMSHIFT_DEVICE division<index> split(int column) const { return divide(first_column + column, sample_columns_); }

  /// Where pixels are joined, the columns of the first.
  NORMSHIFT_DEVICE int distinct_columns() const {
    return has(feature::joined_pixels) ? static_cast<int>(rarely_read(channels_.pixel_columns).value) : columns;
  }

  NORMSHIFT_DEVICE int pixel_lanes_log2() const {
    return Walker::kind == walker_kind::columns && has(feature::joined_pixels) ? rarely_read(channels_.pixel_lanes_log2)
                                                                               : 0;
  }

  NORMSHIFT_DEVICE column_place<index> place(int column) const {
    const auto [run, within] = divide(column, run_columns);
    const auto [sample, position] = split(column);
    column_place<index> at = {sample, position, first_domain + run, run, within == 0, within == 0 && role.rank == 0};
    if constexpr (Walker::kind != walker_kind::strided) {
      if (has(feature::joined_pixels)) {
        const auto [pixel, channel] = divide(position, rarely_read(channels_.pixel_columns));
        at.channel = channel;
        at.domain -= pixel * domains;
        at.statistic = first_domain + at.domain;
        at.first_in_tile &= pixel == 0;
        at.first_in_grid &= pixel == 0;
      } else if (has(feature::spread_channels)) {
        const auto [channel, offset] = divide(position, rarely_read(channels_.channel_columns));
        at.statistic = at.channel = channel;
        at.first_in_grid &= offset == 0 && sample == 0;
      }
    }
    if (has(feature::channel_statistics)) {
      at.statistic = at.channel;
      at.first_in_grid &= sample == 0;
    }
    return at;
  }

  NORMSHIFT_DEVICE block_thread from_end() const { return {role.from_end, tiling.threads}; }

  /// Calls `body(i)` for each i below `count`, spread over the block.
  template <class Body>
  NORMSHIFT_DEVICE void for_each(int count, Body body) const {
    NORMSHIFT_NO_UNROLL
    for (int item = role.from_end; item < count; item += tiling.threads) body(item);
  }

  NORMSHIFT_DEVICE bool thread_has_columns() const { return role.in_tile && role.across * thread_columns < columns; }
  /// A thread without columns takes no steps. It pretends to have the first ones, which spares a branch.
  NORMSHIFT_DEVICE int own_place() const { return thread_has_columns() ? role.across : 0; }
  /// The sample and the position of the thread's first column.
  NORMSHIFT_DEVICE division<index> own_column() const { return split(own_place() * thread_columns); }

  NORMSHIFT_DEVICE index first_row() const { return index{role.row_split} * tiling.threads_down + role.down; }

  /// Those of a thread that starts at this row.
  NORMSHIFT_DEVICE int steps_from(index row) const { return tiling.fewest_steps + (row < extents.longer_rows ? 1 : 0); }

  NORMSHIFT_DEVICE int steps() const {
    const int steps = steps_from(first_row());
    return thread_has_columns() ? steps : 0;
  }

  /// The most that any thread of the block takes.
  NORMSHIFT_DEVICE int block_steps() const { return steps_from(index{role.row_split} * tiling.threads_down); }

  const launch_features& features;
  const norm_tiling& tiling;
  const norm_extents<index>& extents;
  const divisor<uint32_t>& run_columns;
  const shared_layout& shared;
  thread_role role;
  index first_domain;
  index first_column;
  int domains;
  int columns;

private:
  const divisor<std::make_unsigned_t<index>>& sample_columns_;
  const channel_map& channels_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
