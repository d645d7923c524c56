// A block's work, for both norms, in both directions, on every schedule: prepare, reduce, exchange, settle, apply.
#pragma once

#include "backward_pass.cuh"
#include "deposits.cuh"
#include "direct_feed.cuh"
#include "exchange.cuh"
#include "finish_gradients.cuh"
#include "forward_pass.cuh"
#include "prepare.cuh"
#include "ring_feed.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, bool Backward, class Activation, kernel_kind Kind>
class norm_block {
public:
  NORMSHIFT_DEVICE norm_block(const norm_parameters& parameters, const norm_stages& stages, const block_role& role,
                              const Activation& activation)
      : parameters_(parameters), stages_(stages), role_(role), activation_(activation),
        exchange_(parameters, stages, role) {}

  NORMSHIFT_DEVICE void run() {
    const norm_slicing<index>& slicing = slicing_of<Walker>(parameters_);
    if (stages_.has_dependent) let_next_kernel_start();
    // Blocks past the last team are there to finish the gradients.
    const bool only_finishes = stages_.finishes && role_.team >= slicing.teams;
    if constexpr (Kind == kernel_kind::grid) {
      if (!only_finishes && exchange_.clears())
        feed_type(tile<Walker>(parameters_, stages_, role_, role_.team)).prefetch_first(Backward ? 1 : 2);
    }
    exchange_.begin_clearing(only_finishes ? slicing.slices : role_.team);
    if (only_finishes) {
      exchange_.end_clearing();
    } else {
      NORMSHIFT_NO_UNROLL
      for (index slice = role_.team;; slice += slicing.teams) {
        run_tile(tile<Walker>(parameters_, stages_, role_for_tile(), slice), !stages_.repeats || slice < slicing.teams);
        if (!stages_.repeats || slice + slicing.teams >= slicing.slices) break;
      }
    }
    if constexpr (Backward) {
      if (stages_.finishes && block_index() >= parameters_.finishing.first_block)
        finish_gradients<typename Walker::element>(parameters_);
    }
  }

private:
  using index = typename Walker::index;
  using pass_type = std::conditional_t<Backward, backward_pass<Walker, Activation>, forward_pass<Walker, Activation>>;
  using feed_type = std::conditional_t<Walker::kind == walker_kind::strided, direct_feed<Walker, Backward>,
                                       ring_feed<Walker, Backward, Kind != kernel_kind::general>>;
  using partial = typename pass_type::partial;

  /// Of the parameters that a plain call reads.
  static constexpr int usual_end = [] {
    if (Backward) return offsetof(norm_parameters, statistics);
    if (Kind == kernel_kind::grid) return offsetof(norm_parameters, column_sums);
    return offsetof(norm_parameters, shared) + offsetof(shared_layout, dy_ring);
  }();

  /// The builds that are short of registers work the block's role out anew for each tile.
  NORMSHIFT_DEVICE block_role role_for_tile() const {
    constexpr bool is_short =
        Kind == kernel_kind::general || (Kind == kernel_kind::grid && !Backward && Walker::columns == 1);
    return is_short ? find_block_role(parameters_.tiling, hidden_from_optimiser(block_index())) : role_;
  }

  NORMSHIFT_DEVICE void run_tile(const tile<Walker>& share, bool first) const {
    const pass_type pass(share, activation_);
    feed_type feed(share);
    prepare_and_reduce(share, pass, feed, first);
    if (stages_.reduces || stages_.collects) {
      const tile_memory<Walker, partial> memory{parameters_.shared};
      const auto settle = [&](int domain, const partial& total) {
        if (stages_.own_totals) memory.results()[memory.padded(domain)] = pass.result_of(domain, total);
        memory.totals()[domain] = total;
      };
      if (stages_.merges && !stages_.warps_publish) {
        fold_deposits<partial>(share, [&](int domain, const partial& own) {
          if (exchange_.is_alone()) return settle(domain, own);
          exchange_.publish(share, domain, own);
        });
      }
      if (first) exchange_.end_clearing();
      if constexpr (Backward) {
        if (sums_columns(stages_)) fold_columns(share);
      }
      if (!stages_.settles) return;
      exchange_.gather(share, settle);
      sync_block();
      const bool records = !Backward || stages_.records_totals || stages_.batch_norm;
      if (records && role_.part == 0) share.spread(share.domains, [&](int domain) { pass.record(domain); });
    }
    if constexpr (Backward) {
      if (stages_.sums_bias) hand_in_dbias(share);
    }
    if (stages_.applies) pass.apply(feed);
  }

  /// Ends with the coefficients and the deposits behind a barrier.
  NORMSHIFT_DEVICE void prepare_and_reduce(const tile<Walker>& share, const pass_type& pass, feed_type& feed,
                                           bool first) const {
    // Loads come back in order, so what is needed first is asked for first. A forward that reduces needs its
    // coefficients last, but the strided walker has no registers for them to wait in.
    constexpr bool prepares_first = Backward || Kind == kernel_kind::applying || Walker::kind == walker_kind::strided;
    if (!prepares_first) feed.start(stages_);
    column_inputs<Walker> inputs = load_column<pass_type>(share, share.role.helper);
    if (prepares_first) feed.start(stages_);
    exchange_.begin_opening(share);
    if (first) {
      warm_parameters<offsetof(norm_parameters, result), usual_end, offsetof(norm_parameters, modulation)>(parameters_);
    } else {
      sync_block(); // Others may still be reading what the last tile left in shared memory.
    }
    prepare_further_columns(pass, share);
    if (prepares_first || !stages_.reduces) {
      prepare_own_column(pass, share, inputs);
      sync_block();
      if (!stages_.reduces) return;
    }

    exchange_.end_opening();
    const auto gathered = pass.reduce(feed);
    if (stages_.applies) feed.turn_round();
    if (!prepares_first) {
      // The general build has no registers to keep the column's place during the walk.
      if (Kind == kernel_kind::general) inputs.place = share.place(hidden_from_optimiser(share.role.helper));
      prepare_own_column(pass, share, inputs);
      if (stages_.modulated) sync_block();
    }
    if (stages_.warps_publish) {
      exchange_.publish_warp(share, merge_unit(pass.column_partials(gathered)));
    } else {
      deposit_unit(share, pass.column_partials(gathered));
    }
    if constexpr (Backward) {
      if (sums_columns(stages_)) deposit_columns(share, gathered);
    }
    sync_block();
  }

  const norm_parameters& parameters_;
  const norm_stages& stages_;
  const block_role& role_;
  const Activation& activation_;
  team_exchange<Walker, partial, Kind> exchange_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
