// A thread for each column of a tile reads the small arrays, and leaves the column's coefficients in shared memory.
#pragma once

#include "../tile_memory.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The first walk of a backward needs the coefficients, so there they are `Early`. That of a forward does not, and
/// hides the wait for them. A build that is `ShortOfRegisters` does not keep the column's place during that walk.
template <class Pass, class Walker, bool Early, bool ShortOfRegisters>
class column_setup {
public:
  NORMSHIFT_DEVICE column_setup(const norm_parameters& parameters, const block_tile<Walker>& tile, const Pass& pass)
      : sources_(parameters.sources), matrices_(parameters.matrices), tile_(tile), pass_(pass) {}

  /// Loads come back in order, so what is needed first is asked for first.
  template <class Storage>
  NORMSHIFT_DEVICE void start_loads(const Storage& storage) {
    if (!Early) storage.start();
    own_ = load(tile_.role.from_end);
    if (Early) storage.start();
  }

  NORMSHIFT_DEVICE void before_first_walk() {
    if (Walker::columns > 1 && tile_.has(feature::wide_tiles)) {
      NORMSHIFT_NO_UNROLL
      for (int column = tile_.role.from_end + tile_.tiling.threads; column < tile_.columns;
           column += tile_.tiling.threads)
        pass_.prepare_column(column, load(column));
      // Kept through the loop, the place would take a build that only applies past 64 registers, and cost it a block.
      if (Early && !Pass::backward) find_place_again();
    }
    if (!Early && tile_.has(feature::reduces)) return;
    prepare_own();
    sync_block();
  }

  NORMSHIFT_DEVICE void after_first_walk() {
    if (Early) return;
    if (ShortOfRegisters) find_place_again();
    prepare_own();
    if (tile_.has(feature::matrices)) sync_block(); // The partials need the addend.
  }

private:
  using real = typename Pass::real;

  /// Only issues the loads.
  NORMSHIFT_DEVICE column_inputs<Walker> load(int column) const {
    column_inputs<Walker> inputs;
    if (column >= tile_.columns) return inputs;
    const auto place = inputs.place = tile_.place(column);
    // Running statistics are read only by the thread that will write them.
    if (Pass::backward || !tile_.has(feature::own_totals) || place.first_in_grid)
      inputs.given = {read_or_zero<real>(sources_.mean, place.statistic),
                      sources_.spread == nullptr ? 1 : static_cast<const real*>(sources_.spread)[place.statistic]};
    inputs.channel.load(sources_, matrices_, tile_.features, place.sample, place.channel);
    return inputs;
  }

  NORMSHIFT_DEVICE void find_place_again() { own_.place = tile_.place(hidden_from_optimiser(tile_.role.from_end)); }

  NORMSHIFT_DEVICE void prepare_own() const {
    if (tile_.role.from_end < tile_.columns) pass_.prepare_column(tile_.role.from_end, own_);
  }

  const column_sources& sources_;
  const matrix_sources& matrices_;
  const block_tile<Walker>& tile_;
  const Pass& pass_;
  column_inputs<Walker> own_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
