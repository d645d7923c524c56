// The schedules: how the blocks of a team turn their partials for each domain into totals. A cluster's blocks send
// letters into each other's shared memory. Other teams post them to a mailbox in the workspace.
#pragma once

#include "letter.cuh"
#include "tile_memory.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Partial, kernel_kind Kind>
class team_exchange {
public:
  using index = typename Walker::index;

  NORMSHIFT_DEVICE team_exchange(const norm_parameters& parameters, const norm_stages& stages, const block_role& role)
      : parameters_(parameters), stages_(stages), role_(role), memory_{parameters.shared} {}

  NORMSHIFT_DEVICE bool is_alone() const { return !stages_.clustered && !stages_.posts; }

  NORMSHIFT_DEVICE bool clears() const { return (stages_.posts && stages_.collects) || stages_.finishes; }

  /// The workspace may hold anything, so a grid first blanks its letters, and nobody peeks until all have. The
  /// first half of that barrier comes before any load, which it would wait for, and the second after the first post.
  NORMSHIFT_DEVICE void begin_clearing(index first_slice) {
    if (!clears()) return;
    if (stages_.posts) clear_own_letters(first_slice);
    if (stages_.finishes) clear_pending_letters();
    ticket_ = grid_arrive();
  }

  NORMSHIFT_DEVICE void end_clearing() const {
    if (clears()) grid_wait(ticket_);
  }

  /// No block may send before all have opened their inboxes. That barrier passes while the first rows are loading.
  NORMSHIFT_DEVICE void begin_opening(const tile<Walker>& share) const {
    if (!stages_.clustered) return;
    // As a loop, this stays behind a branch. Racecheck takes a predicated opening for one by every thread.
    NORMSHIFT_NO_UNROLL
    for (int opener = share.role.thread; opener < 1; opener += parameters_.tiling.threads) {
      open_inbox(memory_.inbox(), share.domains * parameters_.folds.letters * own_letter::bytes);
    }
    cluster_arrive();
  }

  NORMSHIFT_DEVICE void end_opening() const {
    if (stages_.clustered) cluster_wait();
  }

  NORMSHIFT_DEVICE void publish(const tile<Walker>& share, int domain, const Partial& partial) const {
    if (stages_.clustered) return send(partial, inbox_letter(domain, share.role.part));
    own_letter(partial).post(mailbox(share.first_domain + domain, share.role.part));
  }

  /// For a tile with one domain, in place of the deposits and `publish`. The whole warp must call.
  NORMSHIFT_DEVICE void publish_warp(const tile<Walker>& share, const Partial& own) const {
    const Partial total = merge_crew(own, warp_size_log2);
    if (share.role.thread % warp_size != 0) return;
    uint64_t* const place =
        inbox_letter(0, (share.role.part * parameters_.tiling.threads + share.role.thread) >> warp_size_log2);
    if (stages_.clustered) return send(total, place);
    *reinterpret_cast<Partial*>(place) = total;
  }

  /// Calls `settle(domain, total)`. Every block merges the same partials in the same order, so all get the same bits.
  template <class Settle>
  NORMSHIFT_DEVICE void gather(const tile<Walker>& share, Settle settle) const {
    // A block cannot end before it has all its letters, so none is sent to a block that is gone.
    if (stages_.clustered) wait_for_inbox(memory_.inbox());
    if (stages_.warps_publish) return gather_warps(share, settle);
    if (stages_.clustered) gather_inbox(share, settle);
    if (stages_.collects) gather_mailbox(share, settle);
  }

private:
  using real = statistic_t<typename Walker::element>;
  using own_letter = team_letter<real, Partial>;
  /// The team of a grid fits the device, but two kernels may have any number of blocks.
  using letters_total = std::conditional_t<Kind == kernel_kind::general, long_total<Partial>, short_total<Partial>>;

  /// A block may post before the others have cleared, so it clears its own.
  NORMSHIFT_DEVICE void clear_own_letters(index first_slice) const {
    const norm_slicing<index>& slicing = slicing_of<Walker>(parameters_);
    NORMSHIFT_NO_UNROLL
    for (int domain = thread_index(); domain < slicing.slice_domains; domain += parameters_.tiling.threads) {
      const bool relays = stages_.relays && divide(domain, parameters_.tiling.team_size).remainder == role_.part;
      NORMSHIFT_NO_UNROLL
      for (index each = first_slice * slicing.slice_domains + domain; each < slicing.domains;
           each += index{slicing.teams} * slicing.slice_domains) {
        own_letter::clear(mailbox(each, role_.part));
        if (relays) own_letter::clear(relayed_total(each));
      }
    }
  }

  NORMSHIFT_DEVICE void clear_pending_letters() const {
    const int threads = parameters_.tiling.threads;
    NORMSHIFT_NO_UNROLL
    for (int64_t pair = block_index() * threads + thread_index(); pair < parameters_.pending.count;
         pair += int64_t{grid_blocks()} * threads) {
      pending_letter<real>::clear(pending_letter<real>::nth(parameters_.pending.pairs, pair));
    }
  }

  NORMSHIFT_DEVICE void send(const Partial& partial, uint64_t* place) const {
    const own_letter sealed(partial);
    NORMSHIFT_NO_UNROLL
    for (int rank = 0; rank < team_size(); ++rank) sealed.send(memory_.inbox(), rank, place);
  }

  NORMSHIFT_DEVICE Partial read_inbox(int domain, int sender) const {
    const bool exists = sender < parameters_.folds.letters;
    const Partial letter = *reinterpret_cast<const Partial*>(inbox_letter(domain, exists ? sender : 0));
    return exists ? letter : Partial{};
  }

  /// There are at most two letters for each thread of a warp.
  template <class Settle>
  NORMSHIFT_DEVICE void gather_warps(const tile<Walker>& share, Settle settle) const {
    const int member = share.role.helper;
    if (same_in_warp(member & -warp_size) != 0) return;
    Partial total = merge(read_inbox(0, 2 * member), read_inbox(0, 2 * member + 1));
    total = merge_crew(total, parameters_.folds.team_crew);
    if (member == 0) settle(0, total);
  }

  template <class Settle>
  NORMSHIFT_DEVICE void gather_inbox(const tile<Walker>& share, Settle settle) const {
    const auto collect = [&](int domain, item_share own) {
      const auto read = [&](int sender) { return read_inbox(domain, sender); };
      return merge_share<1>(read(own.first), {own.first + own.stride, own.stride}, team_size(), read);
    };
    fold(share.helper(), parameters_.folds.team_crew, share.domains, collect, settle);
  }

  template <class Settle>
  NORMSHIFT_DEVICE void gather_mailbox(const tile<Walker>& share, Settle settle) const {
    if (!stages_.merges) wait_for_previous_kernel();
    // A relay has two rounds: every letter of some domains, then one letter of every domain.
    bool relaying = stages_.relays;
    NORMSHIFT_NO_UNROLL
    while (true) {
      const bool relayed = stages_.relays && !relaying;
      const auto domain_of = [&](int output) { return relaying ? share.role.part + output * team_size() : output; };
      const auto collect = [&](int output, item_share items) {
        const index domain = share.first_domain + domain_of(output);
        const int letters = relayed ? 1 : (team_size() - items.first + items.stride - 1) >> parameters_.folds.team_crew;
        return own_letter::template collect<letter_batch, letters_total>(
            relayed ? relayed_total(domain) : mailbox(domain, 0), items.first, items.stride, letters, 0);
      };
      const int outputs =
          relaying ? quotient(share.domains + team_size() - 1 - share.role.part, parameters_.tiling.team_size)
                   : share.domains;
      fold(share.helper(), relayed ? 0 : parameters_.folds.team_crew, outputs, collect,
           [&](int output, const Partial& total) {
             if (relaying) return own_letter(total).post(relayed_total(share.first_domain + domain_of(output)));
             settle(output, total);
           });
      if (!relaying) return;
      relaying = false;
    }
  }

  NORMSHIFT_DEVICE int team_size() const { return static_cast<int>(parameters_.tiling.team_size.value); }

  // A domain has a letter from each block of its team.
  NORMSHIFT_DEVICE uint64_t* mailbox(index domain, int part) const {
    return own_letter::nth(parameters_.mailbox, domain * team_size() + part);
  }
  NORMSHIFT_DEVICE uint64_t* inbox_letter(int domain, int sender) const {
    return own_letter::nth(memory_.letters(), domain * parameters_.folds.letters + sender);
  }
  NORMSHIFT_DEVICE uint64_t* relayed_total(index domain) const {
    return own_letter::nth(parameters_.relayed_totals, domain);
  }

  const norm_parameters& parameters_;
  const norm_stages& stages_;
  const block_role& role_;
  tile_memory<Walker, Partial> memory_;
  uint32_t ticket_ = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
