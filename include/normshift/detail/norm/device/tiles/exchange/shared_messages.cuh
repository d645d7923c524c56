// Messages in a block's own shared memory, by domain and sender.
#pragma once

#include "../../reduce/message.cuh"
#include "protocol.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Partial>
class shared_messages {
public:
  using sealed = team_message<statistic_t<typename Walker::element>, Partial>;

  NORMSHIFT_DEVICE explicit shared_messages(const norm_parameters& parameters)
      : reduction_(parameters.reduction), memory_{parameters.shared} {}

  NORMSHIFT_DEVICE uint64_t* mbarrier() const { return memory_.mbarrier(); }
  NORMSHIFT_DEVICE int bytes_for(int domains) const { return domains * reduction_.messages * sealed::bytes; }

  NORMSHIFT_DEVICE uint64_t* slot(int domain, int sender) const {
    return sealed::nth(memory_.messages(), domain * reduction_.messages + sender);
  }

  /// With `feature::warps_send` the senders are all the warps of the team.
  NORMSHIFT_DEVICE uint64_t* warp_slot(const block_tile<Walker>& tile) const {
    return slot(0, (tile.role.rank * tile.tiling.threads + tile.role.thread) >> warp_size_log2);
  }

  template <class Finalize>
  NORMSHIFT_DEVICE void merge_team(const block_tile<Walker>& tile, Finalize finalize) const {
    if (tile.has(feature::warps_send)) return merge_warps(tile, finalize);
    if (tile.has(feature::cluster)) merge_blocks(tile, finalize);
  }

private:
  /// Those of the warps, for the tile's one domain. There are at most two for each lane.
  template <class Finalize>
  NORMSHIFT_DEVICE void merge_warps(const block_tile<Walker>& tile, Finalize finalize) const {
    const int lane = tile.role.from_end;
    if (same_in_warp(lane & -warp_size) != 0) return;
    const Partial total = subwarp_reduce(merge(read(0, 2 * lane), read(0, 2 * lane + 1)), reduction_.team_subwarp_log2);
    if (lane == 0) finalize(0, total);
  }

  /// Those of the blocks, for each domain.
  template <class Finalize>
  NORMSHIFT_DEVICE void merge_blocks(const block_tile<Walker>& tile, Finalize finalize) const {
    const auto gather = [&](int domain, strided_range own) {
      const auto from = [&](int sender) { return read(domain, sender); };
      return merge_range<1>(from(own.first), {own.first + own.stride, own.stride}, reduction_.messages, from);
    };
    reduce_by_subwarps(tile.from_end(), reduction_.team_subwarp_log2, tile.domains, gather, finalize);
  }

  NORMSHIFT_DEVICE Partial read(int domain, int sender) const {
    const bool exists = sender < reduction_.messages;
    const Partial sent = *reinterpret_cast<const Partial*>(slot(domain, exists ? sender : 0));
    return exists ? sent : Partial{};
  }

  const reduction_layout& reduction_;
  tile_memory<Walker, Partial> memory_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
