// A block's work, for both norms, in both directions, on every schedule.
#pragma once

#include "final_sums.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Policy>
class norm_agent {
public:
  NORMSHIFT_DEVICE norm_agent(const norm_parameters& parameters, const launch_features& features,
                              const block_role& role, const typename Policy::activation& activation)
      : parameters_(parameters), features_(features), role_(role), activation_(activation),
        exchange_(parameters, features, role) {}

  NORMSHIFT_DEVICE void run() {
    const norm_slicing<index>& slicing = slicing_of<walker>(parameters_);
    if (has(feature::starts_next_launch)) let_next_kernel_start();
    // Blocks past the last team are only there for the final sums.
    const bool has_tiles = !has(feature::takes_final_sums) || role_.team < slicing.teams;
    if constexpr (Policy::is_grid) {
      // Loads have to wait for the grid to arrive at its barrier. Prefetches need not.
      if (has_tiles && has(feature::through_workspace | feature::takes_final_sums))
        storage_type(parameters_, tile_type(parameters_, features_, role_, role_.team))
            .prefetch_first(pass_type::backward ? 1 : 2);
    }
    exchange_.begin_launch(has_tiles ? role_.team : slicing.slices);
    if (has_tiles) {
      NORMSHIFT_NO_UNROLL
      for (index slice = role_.team;; slice += slicing.teams) {
        process(tile_type(parameters_, features_, role_for_tile(), slice), slice,
                !has(feature::several_slices) || slice < slicing.teams);
        if (!has(feature::several_slices) || slice + slicing.teams >= slicing.slices) break;
      }
    } else {
      exchange_.after_first_send();
    }
    if constexpr (pass_type::backward) {
      if (has(feature::takes_final_sums) && block_index() >= parameters_.final_sums.first_block)
        take_final_sums<typename walker::element>(parameters_.final_sums, parameters_.partials.pairs,
                                                  parameters_.gradients, has(feature::float_parameters));
    }
  }

private:
  using walker = typename Policy::walker;
  using pass_type = typename Policy::pass;
  using storage_type = typename Policy::storage;
  using tile_type = block_tile<walker>;
  using index = typename walker::index;

  NORMSHIFT_DEVICE void process(const tile_type& tile, index slice, bool is_first) const {
    const pass_type pass(parameters_, tile, activation_);
    storage_type storage(parameters_, tile);
    typename Policy::setup setup(parameters_, tile, pass);

    setup.start_loads(storage);
    exchange_.begin_tile(tile);
    while_loads_fly(is_first);
    setup.before_first_walk();
    if (has(feature::reduces)) {
      exchange_.before_first_walk();
      const auto sums = pass.reduce(storage);
      storage.turn_round();
      setup.after_first_walk();
      exchange_.contribute(tile, pass, sums);
    }
    if (has(feature::block_reduces | feature::finalizes))
      exchange_.all_reduce(tile, pass, is_first, [&] { prefetch_tile_after(slice); });
    if (has(feature::applies)) pass.apply(storage);
  }

  /// All the blocks of a grid wait for their teams at the same time, which would leave DRAM idle.
  NORMSHIFT_DEVICE void prefetch_tile_after([[maybe_unused]] index slice) const {
    if constexpr (Policy::is_grid) {
      const norm_slicing<index>& slicing = slicing_of<walker>(parameters_);
      if (!has(feature::several_slices) || slice + slicing.teams >= slicing.slices) return;
      storage_type(parameters_, tile_type(parameters_, features_, role_for_tile(), slice + slicing.teams))
          .prefetch_first(rarely_read(parameters_.next_tile_steps));
    }
  }

  NORMSHIFT_DEVICE void while_loads_fly(bool is_first) const {
    constexpr int end = pass_type::backward ? backward_end : (Policy::is_grid ? grid_forward_end : forward_end);
    // ptxas moves this ahead of the loop over tiles, and keeps its result in a register. This build has none to spare.
    constexpr bool warms = !Policy::is_general || pass_type::backward || walker::kind != walker_kind::planes;
    if (is_first) {
      if (warms) warm_parameters<first_loads_end, end, gradients_end>(parameters_);
    } else {
      sync_block(); // Others may still be reading what the last tile left in shared memory.
    }
  }

  /// The builds that are short of registers work the block's role out anew for each tile.
  NORMSHIFT_DEVICE block_role role_for_tile() const {
    constexpr bool is_short = Policy::is_general || (Policy::is_grid && !pass_type::backward && walker::columns == 1);
    return is_short ? find_block_role(parameters_.tiling, hidden_from_optimiser(block_index())) : role_;
  }

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return features_.has(any_of); }

  const norm_parameters& parameters_;
  const launch_features& features_;
  const block_role& role_;
  const typename Policy::activation& activation_;
  typename Policy::exchange exchange_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
