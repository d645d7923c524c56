// Where a block and a thread stand in the matrix, and what a block keeps about its tile in shared memory.
#pragma once

#include "parameters.hpp"
#include "partials.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// What stays the same from one slice to the next.
struct thread_role {
  int team, part, column_part, row_part;
  int unit, lane;
  bool in_tile; ///< False for the threads that only fill up the last warp.
};

NORMSHIFT_DEVICE thread_role find_role(const norm_tiling& tiling) {
  const auto [team, part] = divide(block_index(), tiling.team_size);
  const auto [row_part, column_part] = divide(part, tiling.column_parts);
  const auto [slow, fast] = divide(thread_index(), tiling.neighbours);
  const int unit = tiling.across ? fast : slow;
  const int lane = tiling.across ? slow : fast;
  const bool in_tile = unit < static_cast<int>(tiling.units.value) && lane < tiling.lanes;
  return {team, part, column_part, row_part, unit, lane, in_tile};
}

/// One column of a tile.
struct column_place {
  int local_domain;
  int64_t domain;
  int64_t sample, channel;
  bool leads; ///< True for one column of each domain in the whole team: it writes what belongs to the domain.
};

/// A block's share of one slice. Arrays in shared memory keep its columns in "slot" order, the first column of every
/// unit and then the second, so that neighbouring threads use neighbouring banks.
template <class Walker>
struct tile {
  using index = typename Walker::index;
  static constexpr int unit_columns = Walker::columns;

  const norm_parameters& parameters;
  const thread_role& role;
  index first_domain;
  index first_column;
  int domains;
  int columns;

  NORMSHIFT_DEVICE tile(const norm_parameters& call, const thread_role& own, index slice)
      : parameters(call), role(own), first_domain(slice * call.tiling.slice_domains) {
    const norm_tiling& tiling = call.tiling;
    const auto width = static_cast<index>(tiling.domain_columns);
    const index skipped = index{role.column_part} * slots();
    first_column = first_domain * width + skipped;
    domains = static_cast<int>(smaller<index>(tiling.slice_domains, static_cast<index>(tiling.domains) - first_domain));
    columns = static_cast<int>(smaller<index>(domains * width - skipped, slots()));
  }

  /// The sample that a column belongs to, and its position there.
  NORMSHIFT_DEVICE division<index> split(index column) const {
    if constexpr (sizeof(index) == sizeof(int64_t)) {
      return divide(column, parameters.wide_sample_columns);
    } else {
      return divide(column, parameters.tiling.sample_columns);
    }
  }

  NORMSHIFT_DEVICE int units() const { return static_cast<int>(parameters.tiling.units.value); }
  NORMSHIFT_DEVICE int slots() const { return units() * unit_columns; }
  /// The slot of one of this thread's columns.
  NORMSHIFT_DEVICE int own_slot(int column) const { return column * units() + role.unit; }
  NORMSHIFT_DEVICE bool thread_has_columns() const { return role.in_tile && role.unit * unit_columns < columns; }
  /// True for one thread of the team.
  NORMSHIFT_DEVICE bool thread_leads() const { return role.part == 0 && thread_index() == block_threads() - 1; }

  NORMSHIFT_DEVICE int unit_of(int slot) const {
    return unit_columns == 1 ? slot : divide(slot, parameters.tiling.units).remainder;
  }

  /// May be past `columns`, in the last tile.
  NORMSHIFT_DEVICE int local_column(int slot) const {
    return unit_columns == 1 ? slot : unit_of(slot) * unit_columns + quotient(slot, parameters.tiling.units);
  }

  NORMSHIFT_DEVICE bool holds(int slot) const { return slot < slots() && local_column(slot) < columns; }

  NORMSHIFT_DEVICE column_place place(int slot) const {
    const int local = local_column(slot);
    const auto [local_domain, within] = divide(local, parameters.tiling.tile_domain_columns);
    const auto [sample, position] = split(first_column + local);
    if (!parameters.batch_norm || Walker::kind == walker_kind::strided)
      return {local_domain, first_domain + local_domain, sample, position, role.part == 0 && within == 0};
    // The packed walkers may have spread a channel over neighbouring columns, or over samples.
    const auto [channel, spread] = divide(position, parameters.tiling.channel_columns);
    return {local_domain, channel, sample, channel, role.part == 0 && spread == 0 && sample == 0};
  }

  NORMSHIFT_DEVICE index first_row() const { return index{role.row_part} * parameters.tiling.lanes + role.lane; }

  NORMSHIFT_DEVICE int steps() const {
    const norm_tiling& tiling = parameters.tiling;
    return thread_has_columns() ? tiling.fewest_steps + (first_row() < static_cast<index>(tiling.longer_lanes) ? 1 : 0)
                                : 0;
  }
};

/// z = (x - centre) * scale + shift. Until the statistics are known, `centre` lacks the mean and `scale` the rstd.
template <class Real>
struct alignas(4 * sizeof(Real)) column_coefficients {
  Real centre;
  Real scale;
  Real shift;
  Real rstd; ///< Backward only.
};

template <class Value>
NORMSHIFT_DEVICE Value* shared_at(int offset) {
  return reinterpret_cast<Value*>(shared_memory() + offset);
}

/// The arrays of `shared_layout`, with their types.
template <class Real, class Partial>
struct tile_memory {
  const shared_layout& layout;

  // By slot.
  NORMSHIFT_DEVICE auto* coefficients() const { return shared_at<column_coefficients<Real>>(layout.coefficients); }
  NORMSHIFT_DEVICE auto* pairs() const { return shared_at<real_pair<Real>>(layout.pairs); }
  // By slot and lane.
  NORMSHIFT_DEVICE auto* deposits() const { return shared_at<real_pair<Real>>(layout.deposits); }
  NORMSHIFT_DEVICE auto* bias_deposits() const { return shared_at<Real>(layout.bias_deposits); }
  // By unit and lane, and by warp.
  NORMSHIFT_DEVICE auto* counts() const { return shared_at<Real>(layout.counts); }
  NORMSHIFT_DEVICE auto* warp_partials() const { return shared_at<Partial>(layout.warp_partials); }
  // By column, by domain, and by domain for the whole team.
  NORMSHIFT_DEVICE auto* column_partials() const { return shared_at<Partial>(layout.column_partials); }
  NORMSHIFT_DEVICE auto* domain_partials() const { return shared_at<Partial>(layout.domain_partials); }
  NORMSHIFT_DEVICE auto* totals() const { return shared_at<Partial>(layout.totals); }
};

/// A thread without columns takes no steps. It gets those of the first unit, which spares a branch.
template <class Real, class Walker>
NORMSHIFT_DEVICE auto read_own_coefficients(const tile<Walker>& share) {
  const auto* const first = shared_at<column_coefficients<Real>>(share.parameters.shared.coefficients) +
                            (share.thread_has_columns() ? share.role.unit : 0);
  registers<column_coefficients<Real>, Walker::columns> coefficients;
  unrolled<Walker::columns>([&](int i) { coefficients[i] = first[i * share.units()]; });
  return coefficients;
}

NORMSHIFT_DEVICE int deposit_index(const norm_tiling& tiling, int slot, int lane) {
  return slot * (tiling.lanes | 1) + lane; // As `deposit_pitch`.
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
