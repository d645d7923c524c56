// Messages in the workspace, by domain and sender.
//
// With `feature::reduce_scatter` they are merged in two rounds: each block merges a share of the domains and writes
// their totals, and then all poll those. That is a second trip through L2, but a block reads far fewer messages.
#pragma once

#include "../../reduce/message.cuh"
#include "protocol.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `Total` adds up a lane's messages.
template <class Walker, class Partial, class Total>
class global_messages {
public:
  using index = typename Walker::index;
  using sealed = team_message<statistic_t<typename Walker::element>, Partial>;

  NORMSHIFT_DEVICE explicit global_messages(const norm_parameters& parameters)
      : team_size_(parameters.tiling.team_size), reduction_(parameters.reduction), messages_(parameters.messages),
        shared_totals_(parameters.shared_totals) {}

  NORMSHIFT_DEVICE void write(const block_tile<Walker>& tile, int domain, const Partial& own) const {
    sealed(own).write(slot(tile.first_domain + domain, tile.role.rank));
  }

  template <class Finalize>
  NORMSHIFT_DEVICE void merge_team(const block_tile<Walker>& tile, Finalize finalize) const {
    if (!tile.has(feature::through_workspace)) return;
    // Blocks that take turns cannot wait for each other's totals. Each merges all, in the order that their owners
    // would.
    const bool has_two_rounds = tile.has(feature::reduce_scatter) && !tile.takes_turns();
    // One loop for both rounds, so that the code that polls is in the kernel once.
    bool scattering = has_two_rounds;
    NORMSHIFT_NO_UNROLL
    while (true) {
      const bool gathering = has_two_rounds && !scattering;
      const auto domain_of = [&](int output) {
        return tile.first_domain + (scattering ? tile.role.rank + output * team_size() : output);
      };
      const auto poll = [&](int output, strided_range ranks) {
        const int count =
            gathering ? 1 : (team_size() - ranks.first + ranks.stride - 1) >> reduction_.team_subwarp_log2;
        const uint64_t* const first = gathering ? shared_total(domain_of(output)) : slot(domain_of(output), 0);
        return sealed::template poll<message_batch, Total>(first, ranks.first, ranks.stride, count, 0);
      };
      const auto use = [&](int output, const Partial& total) {
        if (scattering) return sealed(total).write(shared_total(domain_of(output)));
        finalize(output, total);
      };
      const int outputs =
          scattering ? quotient(tile.domains + team_size() - 1 - tile.role.rank, team_size_) : tile.domains;
      reduce_by_subwarps(tile.from_end(), gathering ? 0 : reduction_.team_subwarp_log2, outputs, poll, use);
      if (!scattering) return;
      scattering = false;
    }
  }

private:
  NORMSHIFT_DEVICE int team_size() const { return static_cast<int>(team_size_.value); }
  NORMSHIFT_DEVICE uint64_t* slot(index domain, int rank) const {
    return sealed::nth(messages_, domain * team_size() + rank);
  }
  NORMSHIFT_DEVICE uint64_t* shared_total(index domain) const { return sealed::nth(shared_totals_, domain); }

  const divisor<uint32_t>& team_size_;
  const reduction_layout& reduction_;
  uint64_t* const& messages_;
  uint64_t* const& shared_totals_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
