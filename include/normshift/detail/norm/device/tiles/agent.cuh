// A block's work, for both norms, in both directions, on every schedule.
#pragma once

#include "../reduce/final_sums.cuh"
#include "exchange/roll_call.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Policy>
class norm_agent {
public:
  NORMSHIFT_DEVICE norm_agent(const tile_launch<typename Policy::walker>& launch, const typename Policy::own& own)
      : launch_(launch), parameters_(launch.parameters), own_(own), exchange_(parameters_), roll_call_(parameters_) {}

  NORMSHIFT_DEVICE void run() const {
    if (has(feature::starts_next_launch)) let_next_kernel_start();
    block_turn turn;
    NORMSHIFT_NO_UNROLL
    while (!finishes_with(turn)) {
      turn = roll_call_.next_turn(turn.kind());
      if (turn.kind() == turn_kind::none) return;
    }
  }

private:
  using walker = typename Policy::walker;
  using pass_type = typename Policy::pass;
  using storage_type = typename Policy::storage;
  using tile_type = block_tile<walker>;
  using index = typename walker::index;

  /// False if the blocks take turns, which only those of a grid ever do.
  NORMSHIFT_DEVICE bool finishes_with(const block_turn& turn) const {
    const norm_slicing<index>& slicing = slicing_of(launch_.parameters);
    const block_role role = find_block_role(parameters_.tiling, turn);
    const bool is_own = !has(feature::grid) || turn.kind() == turn_kind::own;
    // Blocks past the last team are only there for the final sums.
    const bool has_tiles = !has(feature::takes_final_sums) || role.team < slicing.teams;
    if (has_tiles && (is_own || turn.kind() != turn_kind::sums)) {
      NORMSHIFT_NO_UNROLL
      for (index slice = role.team;; slice += slicing.teams) {
        const bool is_first = !has(feature::several_slices) || slice < slicing.teams;
        if (!process(tile_type(launch_, role_for_tile(role), slice), slice, is_first)) return false;
        if (!has(feature::several_slices) || slice + slicing.teams >= slicing.slices) break;
      }
    } else if (is_own) {
      roll_call_.answer();
      if (!roll_call_.all_are_present()) return false;
    }
    if constexpr (pass_type::backward) {
      const int rank = turn.block() - parameters_.final_sums.first_block;
      if (has(feature::takes_final_sums) && rank >= 0 && (is_own || turn.kind() == turn_kind::sums))
        take_final_sums<typename walker::element>(parameters_.final_sums, rank, parameters_.partials.pairs,
                                                  parameters_.gradients, has(feature::float_parameters));
    }
    return is_own;
  }

  /// False if the roll call fails.
  NORMSHIFT_DEVICE bool process(const tile_type& tile, index slice, bool is_first) const {
    const pass_type pass(parameters_, tile, own_);
    storage_type storage(launch_, tile);
    typename Policy::setup setup(parameters_, tile, pass);

    setup.start_loads(storage);
    exchange_.begin_tile(tile);
    while_loads_fly(slice, is_first);
    if (calls_roll(tile, is_first)) roll_call_.answer();
    if (calls_roll(tile, is_first) && has(feature::in_place) && !roll_call_.all_are_present()) return false;
    setup.before_first_walk();
    if (has(feature::reduces)) {
      exchange_.before_first_walk(tile);
      const auto sums = pass.reduce(storage);
      storage.turn_round();
      setup.after_first_walk();
      exchange_.contribute(tile, pass, sums);
    }
    if (has(feature::block_reduces) && !has(feature::warps_send)) exchange_.send_for_block(tile, pass);
    if (tile.only_sends()) return true;
    if (calls_roll(tile, is_first) && !has(feature::in_place) && !roll_call_.all_are_present()) return false;
    if (has(feature::block_reduces | feature::finalizes)) {
      prefetch_tile_after(tile.role, slice);
      pass.reduce_column_sums();
    }
    if (has(feature::finalizes)) exchange_.receive_totals(tile, pass);
    if (has(feature::applies)) pass.apply(storage);
    return true;
  }

  NORMSHIFT_DEVICE bool calls_roll(const tile_type& tile, bool is_first) const {
    return has(feature::grid) && has(feature::through_workspace | feature::takes_final_sums) && is_first &&
           !tile.takes_turns();
  }

  /// All the blocks of a grid wait for their teams at the same time, which would leave DRAM idle.
  NORMSHIFT_DEVICE void prefetch_tile_after([[maybe_unused]] const block_role& role,
                                            [[maybe_unused]] index slice) const {
    if constexpr (Policy::is_grid || walker::kind == walker_kind::transposing) {
      const norm_slicing<index>& slicing = slicing_of(launch_.parameters);
      if (!has(feature::grid) || !has(feature::several_slices) || slice + slicing.teams >= slicing.slices) return;
      storage_type(launch_, tile_type(launch_, role, slice + slicing.teams))
          .prefetch_first(rarely_read(parameters_.next_tile_steps));
    }
  }

  NORMSHIFT_DEVICE void while_loads_fly(index slice, bool is_first) const {
    constexpr int end = pass_type::backward ? backward_end : (Policy::is_grid ? grid_forward_end : forward_end);
    if (is_first) {
      // If a grid read the same words for every slice, ptxas would move that ahead of the loop, and keep its result in
      // a register. It does so in the general builds, and one of those has none to spare.
      constexpr bool warms = !Policy::is_general || pass_type::backward || walker::kind != walker_kind::planes;
      if (warms)
        warm_parameters<first_loads_end, end, gradients_end>(parameters_,
                                                             Policy::is_grid ? static_cast<int>(slice & 1) : 0);
    } else {
      sync_block(); // Others may still be reading what the last tile left in shared memory.
    }
  }

  /// The general builds are short of registers, so they work the block's role out anew for each tile.
  NORMSHIFT_DEVICE block_role role_for_tile(const block_role& role) const {
    if (!Policy::is_general) return role;
    return find_block_role(parameters_.tiling, bit_cast<block_turn>(hidden_from_optimiser(bit_cast<int>(role.turn))));
  }

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return launch_.features.has(any_of); }

  const tile_launch<walker>& launch_;
  const norm_parameters& parameters_;
  const typename Policy::own& own_;
  typename Policy::exchange exchange_;
  roll_call roll_call_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
