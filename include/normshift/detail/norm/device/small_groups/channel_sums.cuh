// Sums over the elements that a block has of each channel, through shared memory.
#pragma once

#include "../channel_values.cuh"
#include "all_reduce.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Calls `body(i, place)` for each element of a member's line, with its place among those of the block.
template <class Member, class Body>
NORMSHIFT_DEVICE void for_each_place(const group_numbering& numbering, const Member& member, Body body) {
  const auto places =
      member.element_numbers() + member.slot * static_cast<int>(numbering.channels.value * numbering.plane.value);
  unrolled<Member::elements>([&](int i) {
    if ((member.valid >> i & 1U) != 0) body(i, places[i]);
  });
}

/// Calls `use(output, total)` with the sum of `term(place)` over the planes of one channel in `samples` of the block's
/// samples. Outputs are numbered by slot and then by channel. The whole block must call.
template <class Term, class Use>
NORMSHIFT_DEVICE void sum_by_channel(const small_group_parameters& parameters, int outputs, int samples,
                                     int subwarp_log2, Term term, Use use) {
  const group_numbering& numbering = parameters.numbering;
  const auto channels = static_cast<int>(numbering.channels.value);
  const auto period = static_cast<int>(numbering.period.value);
  const auto plane = static_cast<int>(numbering.plane.value);
  const auto tile_groups = static_cast<int>(parameters.tiling.tile_groups.value);
  const auto gather = [&](int output, strided_range items) {
    const division<int> own = divide(output, numbering.channels);
    return merge_range<2>(decltype(term(0)){}, items, samples * plane, [&](int item) {
      const auto [sample, pixel] = divide(item, numbering.plane);
      const auto [outer, inner] = divide(pixel, numbering.period);
      return term((sample * tile_groups + own.quotient) * channels * plane +
                  (outer * channels + own.remainder) * period + inner);
    });
  };
  reduce_by_subwarps({thread_index(), block_threads()}, subwarp_log2, outputs, gather, use);
}

/// The plane sums of one step.
template <class Member>
class plane_sums {
public:
  using element = typename Member::element;
  using real = statistic_t<element>;

  NORMSHIFT_DEVICE plane_sums(const small_group_parameters& parameters, const Member& member)
      : parameters_(parameters), member_(member) {}

  NORMSHIFT_DEVICE void put(plane_sum_kind kind, pack_values<element> terms) const {
    if (parameters_.plane_sums[kind].data == nullptr) return;
    if (parameters_.plane_pitch == 0) return write_from_line(kind, terms);
    for_each_place(parameters_.numbering, member_, [&](int i, int place) { at(kind, place) = terms[i]; });
  }

  /// The whole block must call, once it has put those that are wanted.
  NORMSHIFT_DEVICE void write(int step) const {
    if (parameters_.plane_pitch == 0) return;
    using sums = registers<real, plane_sum_kinds>;
    const group_tiling& tiling = parameters_.tiling;
    const sample_channel_view<void>* const targets = parameters_.plane_sums;
    const auto channels = static_cast<int>(parameters_.numbering.channels.value);
    const auto term = [&](int place) {
      return sums::made_by([&](int kind) { return targets[kind].data != nullptr ? at(kind, place) : 0; });
    };
    const auto write_one = [&](int output, const sums& totals) {
      const auto [slot, channel] = divide(output, parameters_.numbering.channels);
      const auto [tile_sample, tile_group] = divide(slot, tiling.tile_groups);
      const int64_t first_sample = int64_t{member_.split} * tiling.tile_samples + tile_sample;
      const int group = member_.first_group + tile_group;
      if (group >= tiling.groups || (step + 1 == tiling.steps && first_sample >= tiling.last_samples)) return;
      const int64_t sample = first_sample + step * tiling.step_samples;
      const int own_channel = group * channels + channel;
      unrolled<plane_sum_kinds>(
          [&](int kind) { gradient_target<element>(targets[kind], sample, own_channel).write(totals[kind]); });
    };
    sync_block();
    sum_by_channel(parameters_, tiling.tile_samples * static_cast<int>(tiling.tile_groups.value) * channels, 1,
                   parameters_.plane_subwarp_log2, term, write_one);
    sync_block();
  }

private:
  /// For lines of whole planes, whose channels follow each other.
  NORMSHIFT_DEVICE void write_from_line(plane_sum_kind kind, pack_values<element> terms) const {
    const auto plane = static_cast<int>(parameters_.numbering.plane.value);
    NORMSHIFT_UNROLL
    for (int distance = 1; distance < Member::elements; distance *= 2) {
      if (distance < plane)
        unrolled<Member::elements / 2>([&](int i) {
          if (i % distance == 0) terms[2 * i] += terms[2 * i + distance];
        });
    }
    const sample_channel_view<void>& target = parameters_.plane_sums[kind];
    element* next = static_cast<element*>(target.data) + member_.sample() * target.row_stride + member_.channels()[0];
    unrolled<Member::elements>([&](int i) {
      if ((i & (plane - 1)) == 0 && (member_.valid_at() >> i & 1U) != 0) *next++ = narrow<element>(terms[i]);
    });
  }

  NORMSHIFT_DEVICE real& at(int kind, int place) const {
    return reinterpret_cast<real*>(
        shared_memory() + parameters_.plane_terms)[kind * parameters_.plane_pitch + place + (place >> warp_size_log2)];
  }

  const small_group_parameters& parameters_;
  const Member& member_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
