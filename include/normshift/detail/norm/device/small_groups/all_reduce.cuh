// From two sums in each member of a group to their totals in each: by shuffles within a warp, and through shared memory
// between warps. All members get the same bits.
#pragma once

#include "../reduce/message.cuh"
#include "../reduce/subwarp_reduce.cuh"
#include "member.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The value of the group's first lane in this warp. The whole warp must call, as for all that follows.
template <class Member, class Real>
NORMSHIFT_DEVICE Real from_first_lane(const Member& member, Real value) {
  return shuffle_from(value, (thread_index() - member.lane) & (warp_size - 1));
}

/// Only the first lane gets the totals.
template <class Member, class Real>
NORMSHIFT_DEVICE real_pair<Real> sum_over_lanes(const group_members& members, const Member& member,
                                                real_pair<Real> sums) {
  const int lanes_after = static_cast<int>(members.lanes.value) - 1 - member.lane;
  NORMSHIFT_UNROLL
  for (int level = 0; level < warp_size_log2; ++level) {
    if (level == members.levels) break;
    const real_pair<Real> other = shuffle_down(sums, 1 << level);
    if (1 << level <= lanes_after) sums = merge(sums, other);
  }
  return sums;
}

/// A partial, filled up to whole packs.
template <class Partial>
using partial_packs = registers<pack_bits, (sizeof(Partial) + pack_bytes - 1) / pack_bytes>;

template <class Partial>
NORMSHIFT_DEVICE void store_warp_partial(uint32_t address, const Partial& partial) {
  partial_packs<Partial> packs = {};
  memcpy(static_cast<void*>(&packs), &partial, sizeof partial);
  unrolled<sizeof packs / pack_bytes>([&](int i) { store_shared(address + i * pack_bytes, packs[i]); });
}

template <class Partial>
NORMSHIFT_DEVICE Partial load_warp_partial(uint32_t address) {
  partial_packs<Partial> packs;
  unrolled<sizeof packs / pack_bytes>([&](int i) { packs[i] = load_shared_pack(address + i * pack_bytes); });
  Partial partial;
  memcpy(static_cast<void*>(&partial), &packs, sizeof partial);
  return partial;
}

/// Counts the bytes of a step's partials. Odd and even steps have one each, like their places.
NORMSHIFT_DEVICE uint64_t* step_mbarrier(const small_group_parameters& parameters, int step) {
  return reinterpret_cast<uint64_t*>(shared_memory() + parameters.mbarriers) + (step & 1);
}

/// Before the first step. No block may send until all are ready to count.
NORMSHIFT_DEVICE void open_cluster(const small_group_parameters& parameters) {
  in_first_thread([&] { unrolled<2>([&](int step) { init_mbarrier(step_mbarrier(parameters, step)); }); });
  cluster_arrive();
  cluster_wait();
}

/// Each warp stores its partial into every block, and waits for all those of its own block. It sends the next only
/// after it has read these, so no block can get two steps ahead, and overwrite them.
template <class Member, class Partial>
NORMSHIFT_DEVICE void share_in_cluster(const small_group_parameters& parameters, const Member& member, int step,
                                       const Partial& own) {
  uint64_t* const mbarrier = step_mbarrier(parameters, step);
  in_first_thread([&] { expect_bytes(mbarrier, parameters.members.all_warps * Member::partial_bytes); });
  if (member.lane == 0) {
    const team_message<statistic_t<typename Member::element>, Partial> sealed(own);
    char* const slot = shared_memory() + (step & 1) * parameters.partials_bytes + member.warp * Member::partial_bytes;
    NORMSHIFT_NO_UNROLL
    for (int rank = 0; rank < static_cast<int>(parameters.members.blocks.value); ++rank)
      sealed.send(mbarrier, rank, reinterpret_cast<uint64_t*>(slot));
  }
  wait_for_bytes(mbarrier, step >> 1);
}

/// Hands in the partial that the first lane has. The whole block must call.
template <class Member, class Partial>
NORMSHIFT_DEVICE void share_between_warps(const small_group_parameters& parameters, const Member& member, int step,
                                          const Partial& own) {
  if constexpr (Member::takes_packs) {
    if (member.is_in_cluster()) return share_in_cluster(parameters, member, step, own);
  }
  if (member.lane == 0) store_warp_partial(member.partials(step) + member.warp * Member::partial_bytes, own);
  sync_block();
}

/// The sums of `terms(partial)` over the partials that the group's warps have shared.
template <class Partial, class Member, class Terms>
NORMSHIFT_DEVICE auto sum_over_warps(const group_members& members, const Member& member, int step, Terms terms) {
  using real = statistic_t<typename Member::element>;
  const uint32_t partials = member.partials(step);
  const auto partial_of = [&](int warp) { return load_warp_partial<Partial>(partials + warp * Member::partial_bytes); };
  const int warps = members.all_warps;
  real_pair<real> sums = {};
  if (members.merging_levels == 0) {
    sums = terms(partial_of(0));
    NORMSHIFT_UNROLL
    for (int warp = 1; warp < most_warps_in_turn; ++warp) {
      if (warp > 1 && warp == warps) break;
      sums = merge(sums, terms(partial_of(warp)));
    }
    return sums;
  }
  const int warp = thread_index() & ((1 << members.merging_levels) - 1);
  if (warp < warps) sums = terms(partial_of(warp));
  if constexpr (Member::takes_packs) {
    NORMSHIFT_NO_UNROLL
    for (int other = warp + warp_size; other < warps; other += warp_size) sums = merge(sums, terms(partial_of(other)));
  }
  NORMSHIFT_UNROLL
  for (int level = 0; level < warp_size_log2; ++level) {
    if (level > 1 && level == members.merging_levels) break;
    sums = merge(sums, {shuffle_xor(sums.first, 1 << level), shuffle_xor(sums.second, 1 << level)});
  }
  return sums;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
