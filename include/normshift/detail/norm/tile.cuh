// Where a block and a thread stand in the matrix.
#pragma once

#include "parameters.hpp"
#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real>
NORMSHIFT_DEVICE Real value_of(const real_constant& constant) {
  return bit_cast<Real>(static_cast<std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>>(constant.bits));
}

template <class Walker>
NORMSHIFT_DEVICE const auto& extents_of(const norm_parameters& parameters) {
  if constexpr (Walker::kind == walker_kind::strided) {
    return parameters.strided.extents;
  } else {
    return parameters.extents;
  }
}

template <class Walker>
NORMSHIFT_DEVICE const auto& slicing_of(const norm_parameters& parameters) {
  if constexpr (Walker::kind == walker_kind::strided) {
    return parameters.strided.slicing;
  } else {
    return parameters.slicing;
  }
}

NORMSHIFT_DEVICE const packed_layout& layout_of(const norm_parameters& parameters, operand which) {
  if (which == x_operand) return parameters.x;
  if (which == dy_operand) return parameters.dy;
  if (which == result_operand) return parameters.result;
  return which == residual_operand ? parameters.residual : parameters.dresidual;
}

struct block_role {
  int team, part, column_part, row_part;
};

NORMSHIFT_DEVICE block_role find_block_role(const norm_tiling& tiling, int block) {
  const auto [team, part] = divide(block, tiling.team_size);
  const auto [row_part, column_part] = divide(part, tiling.column_parts);
  return {team, part, column_part, row_part};
}

struct thread_role : block_role {
  int thread, unit, lane;
  bool in_tile; ///< False for the threads that only fill up the last warp.
  /// Numbers the threads from the last warp to the first. Work for a few threads is handed out in this order: the last
  /// warps often have a row less than the others, and the first serves a grid's barriers.
  int helper;
};

/// Worked out anew for each tile. All that follows from it would otherwise be held in registers throughout.
NORMSHIFT_DEVICE thread_role find_role(const norm_tiling& tiling, bool across, const block_role& block) {
  const int thread = hidden_from_optimiser(thread_index());
  const auto [slow, fast] = divide(thread, tiling.neighbours);
  const int unit = across ? fast : slow;
  const int lane = across ? slow : fast;
  return {block,
          thread,
          unit,
          lane,
          unit < tiling.units && lane < tiling.lanes,
          tiling.threads - 1 - (thread ^ (warp_size - 1))};
}

/// One column of a tile.
template <class Index>
struct column_place {
  Index sample, channel;
  Index statistic; ///< Where its mean is, in the caller's arrays.
  int domain;      ///< Counted within the tile.
  bool opens;      ///< True for one column of each domain in the tile,
  bool leads;      ///< and for one column of each statistic in the whole launch.
};

/// A block's share of one slice.
template <class Walker>
struct tile {
  using index = typename Walker::index;
  static constexpr int unit_columns = Walker::columns;

  const norm_parameters& parameters;
  const norm_stages& stages; ///< In place of those of `parameters`: see `known_stages`.
  thread_role role;
  index first_domain;
  index first_column;
  int domains;
  int columns;

  NORMSHIFT_DEVICE tile(const norm_parameters& call, const norm_stages& known, const block_role& block, index slice)
      : parameters(call), stages(known), role(find_role(call.tiling, known.across, block)),
        first_domain(slice * slicing_of<Walker>(call).slice_domains) {
    const norm_extents<index>& extents = extents_of<Walker>(call);
    const norm_slicing<index>& slicing = slicing_of<Walker>(call);
    const int most_columns = call.tiling.units * unit_columns;
    const index end = smaller((slice + 1) * extents.slice_columns, extents.columns);
    first_column = slice * extents.slice_columns + index{role.column_part} * most_columns;
    columns = static_cast<int>(smaller<index>(end - first_column, most_columns));
    domains = static_cast<int>(smaller<index>(slicing.slice_domains, slicing.domains - first_domain));
  }

  /// The sample that a column of the tile belongs to, and its position there.
  NORMSHIFT_DEVICE division<index> split(int column) const {
    if constexpr (Walker::kind == walker_kind::strided) {
      return divide(first_column + column, parameters.strided.sample_columns);
    } else {
      return divide(first_column + column, parameters.tiling.sample_columns);
    }
  }

  /// The columns of the first copy.
  NORMSHIFT_DEVICE int distinct_columns() const {
    return stages.joined ? static_cast<int>(rarely_read(parameters.copy_columns).value) : columns;
  }

  NORMSHIFT_DEVICE column_place<index> place(int column) const {
    const auto [run, within] = divide(column, parameters.run_columns);
    const auto [sample, position] = split(column);
    column_place<index> at = {sample, position, first_domain + run, run, within == 0, within == 0 && role.part == 0};
    if constexpr (Walker::kind != walker_kind::strided) {
      if (stages.joined) {
        const auto [copy, channel] = divide(position, rarely_read(parameters.copy_columns));
        at.channel = channel;
        at.domain -= copy * domains;
        at.statistic = first_domain + at.domain;
        at.opens &= copy == 0;
        at.leads &= copy == 0;
      } else if (stages.reshaped) {
        const auto [channel, offset] = divide(position, rarely_read(parameters.channel_columns));
        at.statistic = at.channel = channel;
        at.leads &= offset == 0 && sample == 0;
      }
    }
    return at;
  }

  NORMSHIFT_DEVICE block_worker helper() const { return {role.helper, parameters.tiling.threads}; }

  /// Calls `body(i)` for each i below `count`, spread over the block.
  template <class Body>
  NORMSHIFT_DEVICE void spread(int count, Body body) const {
    NORMSHIFT_NO_UNROLL
    for (int item = role.helper; item < count; item += parameters.tiling.threads) body(item);
  }

  NORMSHIFT_DEVICE bool thread_has_columns() const { return role.in_tile && role.unit * unit_columns < columns; }
  /// A thread without columns takes no steps. It borrows the first unit, which spares a branch.
  NORMSHIFT_DEVICE int own_unit() const { return thread_has_columns() ? role.unit : 0; }

  NORMSHIFT_DEVICE index first_row() const { return index{role.row_part} * parameters.tiling.lanes + role.lane; }

  NORMSHIFT_DEVICE int steps() const {
    const int steps =
        parameters.tiling.fewest_steps + (first_row() < extents_of<Walker>(parameters).longer_lanes ? 1 : 0);
    return thread_has_columns() ? steps : 0;
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
