// The schedules: how the blocks of a team turn their partials for each domain into totals.
#pragma once

#include "mailbox.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Real, class Partial, class Walker>
class team_exchange {
public:
  using index = typename Walker::index;

  NORMSHIFT_DEVICE team_exchange(const norm_parameters& parameters, const thread_role& role)
      : parameters_(parameters), stages_(parameters.stages), role_(role), memory_{parameters.shared},
        mailbox_(parameters) {}

  /// The workspace may hold anything, so a grid first blanks its letters, and nobody peeks until all have. The
  /// first half of that barrier comes before any load, which it would wait for, and the second after the first post.
  NORMSHIFT_DEVICE void begin_clearing(index first_slice) {
    if (!stages_.posts || !stages_.collects) return;
    NORMSHIFT_NO_UNROLL
    for (index slice = first_slice; slice < static_cast<index>(parameters_.tiling.slices);
         slice += parameters_.tiling.teams) {
      const tile<Walker> share(parameters_, role_, slice);
      for_each_domain(share, [&](int domain) { mailbox_.clear(share.first_domain + domain, role_.part); });
    }
    ticket_ = grid_arrive();
  }

  NORMSHIFT_DEVICE void end_clearing() const {
    if (stages_.posts && stages_.collects) grid_wait(ticket_);
  }

  /// The block's partials must be complete, behind a barrier.
  NORMSHIFT_DEVICE void publish(const tile<Walker>& share) const {
    if (stages_.clustered) cluster_arrive();
    if (!stages_.posts) return;
    for_each_domain(share, [&](int domain) {
      mailbox_.post(share.first_domain + domain, role_.part, memory_.domain_partials()[domain]);
    });
  }

  /// Every block merges the same partials in the same order, so all get the same bits.
  NORMSHIFT_DEVICE void gather(const tile<Walker>& share) const {
    if (!stages_.clustered && !stages_.collects) return;
    if (stages_.clustered) cluster_wait();
    if (!stages_.reduces) wait_for_previous_kernel();
    // The first warp comes last, since it may still be busy with a grid barrier.
    workforce<int> force = block_crews(parameters_.tiling.team_crew);
    force.worker += (force.worker < warp_size ? force.workers : 0) - warp_size;
    fold_remote(
        force, share.domains, static_cast<int>(parameters_.tiling.team_size.value),
        [&](int domain, int part) {
          if (stages_.clustered) return *in_cluster_block(memory_.domain_partials() + domain, part);
          return mailbox_.peek(share.first_domain + domain, part);
        },
        [&](int domain, const Partial& total) { memory_.totals()[domain] = total; },
        [&](const Partial& partial) { return stages_.clustered || mailbox_.has_arrived(partial); });
    sync_block();
    if (stages_.clustered) cluster_arrive();
  }

  /// A block may neither overwrite its partials nor exit while its cluster still reads them.
  NORMSHIFT_DEVICE void release() const {
    if (stages_.clustered) cluster_wait();
  }

private:
  template <class Body>
  NORMSHIFT_DEVICE static void for_each_domain(const tile<Walker>& share, Body body) {
    NORMSHIFT_NO_UNROLL
    for (int domain = thread_index(); domain < share.domains; domain += block_threads()) body(domain);
  }

  const norm_parameters& parameters_;
  const norm_stages& stages_;
  const thread_role& role_;
  tile_memory<Real, Partial> memory_;
  mailbox<Real, Partial> mailbox_;
  uint32_t ticket_ = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
