// A block's work when it, or its cluster, has a single domain. All threads then want the same total, so each merges its
// own columns and the warps do the rest, with one barrier where `run_any_plan` needs four.
#pragma once

#include "prepare.cuh"
#include "ring_feed.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Every thread of the team gets the same bits. In a cluster, `cluster_wait` must follow before the block ends.
template <class Real, class Partial>
NORMSHIFT_DEVICE Partial team_total(const norm_parameters& parameters, const Partial& own) {
  const tile_memory<Real, Partial> memory{parameters.shared};
  const int member = thread_index() % warp_size;
  const Partial warp_total = fold_warp<warp_size>(own);
  if (member == 0) memory.warp_partials()[thread_index() / warp_size] = warp_total;
  sync_block();
  const bool has_warp = member < block_threads() / warp_size;
  Partial total = fold_warp<max_block_warps>(has_warp ? memory.warp_partials()[member] : Partial{});

  if (parameters.stages.clustered) {
    if (thread_index() == 0) *memory.domain_partials() = total;
    cluster_arrive();
    cluster_wait();
    const bool has_block = member < static_cast<int>(parameters.tiling.team_size.value);
    total = fold_warp<max_cluster_team>(has_block ? *in_cluster_block(memory.domain_partials(), member) : Partial{});
    cluster_arrive();
  }
  return shuffle_from_first(total);
}

template <class Walker, bool Backward, class Activation>
NORMSHIFT_DEVICE void run_one_domain(const norm_parameters& parameters, const Activation& activation) {
  using pass_type = norm_pass<Walker, Backward, Activation>;
  const thread_role role = find_role(parameters.tiling);
  const tile<Walker> share(parameters, role, role.team);
  const pass_type pass(share, activation);
  ring_feed<Walker, Backward> feed(share);

  const auto early_inputs = load_column(pass, share, thread_index());
  feed.template start_down</*Unrolled=*/true>();
  if constexpr (Backward) {
    if (parameters.stages.has_dependent) let_next_kernel_start();
    prepare_columns(pass, share, early_inputs);
    sync_block();
  }
  const auto gathered = pass.reduce(feed);
  feed.start_up(true);
  if constexpr (!Backward) {
    // Of the coefficients, the moments need only a bias.
    prepare_columns(pass, share, early_inputs);
    if (parameters.channels.bias.data != nullptr) sync_block();
  }

  const auto total = team_total<typename pass_type::real>(parameters, pass.merge_own_columns(gathered));
  pass.apply(feed, pass.settle_own_columns(total));
  if constexpr (Backward) write_column_sums(share, /*with_gradient_sums=*/parameters.pending.column_sums != nullptr);
  if (parameters.stages.clustered) cluster_wait();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
