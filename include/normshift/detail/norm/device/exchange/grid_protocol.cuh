// The `grid` schedule, through the workspace, within one cooperative launch.
//
//   1. The workspace may hold anything, so each block blanks the messages that it will write, and arrives at the grid's
//      barrier. That comes before any load, which the arrival would wait for.
//   2. Each block writes its partials. Only after its first tile's does it wait for the barrier, which is the only one.
//   3. Each block polls its team's messages, and merges them. A team never waits for another.
#pragma once

#include "global_messages.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A team fits the device, so a `short_total` will do for its messages.
template <class Walker, class Partial, class Total>
class grid_protocol : public protocol<global_messages<Walker, Partial, Total>> {
public:
  using index = typename Walker::index;

  NORMSHIFT_DEVICE grid_protocol(const norm_parameters& parameters, const launch_features& features,
                                 const block_role& role)
      : grid_protocol::protocol(parameters, features, role), features_(features), role_(role),
        tiling_(parameters.tiling), slicing_(slicing_of<Walker>(parameters)),

        gradient_partials_(parameters.partials) {}

  NORMSHIFT_DEVICE void begin_launch(index first_slice) {
    if (!has_barrier()) return;
    if (features_.has(feature::through_workspace)) blank_own_messages(first_slice);
    if (features_.has(feature::takes_final_sums)) blank_gradient_partials();
    ticket_ = grid_arrive();
  }

  template <class Finalize>
  NORMSHIFT_DEVICE void send(const block_tile<Walker>& tile, int domain, const Partial& own, Finalize finalize) const {
    // A team of one block is in a grid only for the final sums.
    if (!features_.has(feature::through_workspace)) return finalize(domain, own);
    this->messages().write(tile, domain, own);
  }

  NORMSHIFT_DEVICE void after_first_send() const {
    if (has_barrier()) grid_wait(ticket_);
  }

private:
  using real = statistic_t<typename Walker::element>;
  using sealed = team_message<real, Partial>;

  NORMSHIFT_DEVICE bool has_barrier() const {
    return features_.has(feature::through_workspace | feature::takes_final_sums);
  }

  /// A block may write before the others have passed the barrier, so it has to blank its own.
  NORMSHIFT_DEVICE void blank_own_messages(index first_slice) const {
    NORMSHIFT_NO_UNROLL
    for (int domain = thread_index(); domain < slicing_.slice_domains; domain += tiling_.threads) {
      const bool totals_it =
          features_.has(feature::reduce_scatter) && divide(domain, tiling_.team_size).remainder == role_.rank;
      NORMSHIFT_NO_UNROLL
      for (index each = first_slice * slicing_.slice_domains + domain; each < slicing_.domains;
           each += index{slicing_.teams} * slicing_.slice_domains) {
        sealed::blank(this->messages().slot(each, role_.rank));
        if (totals_it) sealed::blank(this->messages().shared_total(each));
      }
    }
  }

  /// These are written only after the barrier, so any block can blank them.
  NORMSHIFT_DEVICE void blank_gradient_partials() const {
    NORMSHIFT_NO_UNROLL
    for (int64_t pair = block_index() * tiling_.threads + thread_index(); pair < gradient_partials_.count;
         pair += int64_t{grid_blocks()} * tiling_.threads) {
      gradient_message<real>::blank(gradient_message<real>::nth(gradient_partials_.pairs, pair));
    }
  }

  const launch_features& features_;
  const block_role& role_;
  const norm_tiling& tiling_;
  const norm_slicing<index>& slicing_;
  const gradient_partials& gradient_partials_;
  uint32_t ticket_ = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
