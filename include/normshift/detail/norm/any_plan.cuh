// A block's work under any plan. Partials go from threads to columns to domains, and then round the team.
#pragma once

#include "direct_feed.cuh"
#include "exchange.cuh"
#include "finish_gradients.cuh"
#include "prepare.cuh"
#include "ring_feed.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Merges the lanes of each column, then the columns of each domain. Starts and ends with a barrier.
template <class Pass, class Walker>
NORMSHIFT_DEVICE void fold_tile(const Pass& pass, const tile<Walker>& share) {
  using partial = typename Pass::partial;
  const norm_tiling& tiling = share.parameters.tiling;
  const tile_memory<typename Pass::real, partial> memory{share.parameters.shared};
  sync_block();
  fold(
      block_crews(tiling.column_crew), share.slots(), tiling.lanes,
      [&](int slot, int lane) { return pass.read_deposit(slot, lane); },
      [&](int slot, const partial& total) {
        memory.column_partials()[share.local_column(slot)] =
            share.holds(slot) ? pass.contribution(slot, total) : partial{};
      });
  sync_block();

  const auto width = static_cast<int>(tiling.tile_domain_columns.value);
  if (width == 1) return;
  fold(
      block_crews(tiling.domain_crew), share.domains, width,
      [&](int domain, int column) { return memory.column_partials()[domain * width + column]; },
      [&](int domain, const partial& total) { memory.domain_partials()[domain] = total; });
  sync_block();
}

template <class Walker, bool Backward, class Activation>
NORMSHIFT_DEVICE void run_any_plan(const norm_parameters& parameters, const Activation& activation) {
  using pass_type = norm_pass<Walker, Backward, Activation>;
  using feed_type = std::conditional_t<Walker::kind == walker_kind::strided, direct_feed<Walker, Backward>,
                                       ring_feed<Walker, Backward>>;
  using index = typename Walker::index;
  const norm_tiling& tiling = parameters.tiling;
  const auto slices = static_cast<index>(tiling.slices);
  const norm_stages& stages = parameters.stages;
  const thread_role role = find_role(tiling);
  team_exchange<typename pass_type::real, typename pass_type::partial, Walker> exchange(parameters, role);
  [[maybe_unused]] uint32_t finish_ticket = 0;
  if (stages.has_dependent) let_next_kernel_start();

  // Blocks past the last team are there to finish the gradients.
  const bool only_finishes = Backward && role.team >= tiling.teams;
  const index first_slice = only_finishes ? slices : role.team;
  exchange.begin_clearing(first_slice);

  NORMSHIFT_NO_UNROLL
  for (index slice = first_slice; slice < slices; slice += tiling.teams) {
    const bool first = slice == role.team;
    const tile<Walker> share(parameters, role, slice);
    const pass_type pass(share, activation);
    feed_type feed(share);

    const auto early_inputs = load_column(pass, share, thread_index());
    if (stages.reduces) {
      feed.start_down();
    } else if (stages.applies) {
      feed.start_up(false);
    }
    if (!first) sync_block();
    prepare_columns(pass, share, early_inputs);

    if (stages.reduces) {
      if (Backward) sync_block();
      pass.deposit(pass.reduce(feed));
      if (stages.applies) feed.start_up(true);
      fold_tile(pass, share);
      exchange.publish(share);
      if (first) exchange.end_clearing();
      if (Backward && stages.finishes && slice + tiling.teams >= slices) finish_ticket = grid_arrive();
    }
    if (!stages.settles) continue;

    exchange.gather(share);
    // Each thread settles what it prepared, so a launch that only applies needs no barrier in between.
    NORMSHIFT_NO_UNROLL
    for (int slot = thread_index(); slot < share.slots(); slot += block_threads()) {
      if (share.holds(slot)) pass.settle_column(slot, share.place(slot));
    }
    sync_block();
    if (stages.applies) pass.apply(feed, pass.read_settled());
    if constexpr (Backward) write_column_sums(share, /*with_gradient_sums=*/false);
    exchange.release();
  }

  if constexpr (Backward) {
    if (!stages.finishes || block_index() < parameters.pending.first_block) return;
    if (only_finishes) {
      exchange.end_clearing();
      finish_ticket = grid_arrive();
    }
    grid_wait(finish_ticket);
    finish_gradients<typename Walker::element>(parameters);
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
