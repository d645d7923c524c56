// Which line of which group a thread has, and in which samples.
#pragma once

#include "../../../device/lines.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// With `Packs`, each line of each operand is an aligned pack, and no code for any other is compiled.
template <class T, bool Packs>
class group_member {
public:
  using element = T;
  static constexpr int elements = pack_elements<T>;
  static constexpr int partial_bytes = message_bytes(sizeof(T));
  static constexpr uint32_t all_valid = (1U << elements) - 1;

  class loaded {
  public:
    NORMSHIFT_DEVICE loaded(const line_layout& layout, uint64_t offset, uint32_t valid) {
      if constexpr (Packs) {
        if (valid != 0) line_ = *reinterpret_cast<const pack_bits*>(layout.base + offset);
      } else {
        line_ = {layout, offset, valid};
      }
    }

    NORMSHIFT_DEVICE pack_values<T> get() const {
      if constexpr (Packs) {
        return widen_pack<T>(line_);
      } else {
        return widen_pack<T>(line_.get());
      }
    }

  private:
    std::conditional_t<Packs, pack_bits, loaded_line<T>> line_ = {};
  };

  NORMSHIFT_DEVICE explicit group_member(const small_group_parameters& parameters)
      : parameters_(parameters), partials_(static_cast<int>(shared_base_address())),
        staging_(partials_ + parameters.staging, thread_index()) {
    const group_tiling& tiling = parameters.tiling;
    const group_members& members = parameters.members;
    const auto thread = static_cast<uint32_t>(hidden_from_optimiser(thread_index()));
    const auto [band, own_warp] = divide(static_cast<int>(thread / warp_size), members.warps);
    const auto [warp_group, own_lane] = divide(static_cast<int>(thread % warp_size), members.lanes);
    const auto [own_split, group_tile] = divide(hidden_from_optimiser(block_index()), tiling.group_tiles);
    const bool has_slot = warp_group < members.warp_groups;
    split = own_split;
    first_group = group_tile * static_cast<int>(tiling.tile_groups.value);
    const int rank = Packs ? divide(group_tile, members.blocks).remainder : 0;
    warp = rank * static_cast<int>(members.warps.value) + own_warp;
    lane = has_slot ? own_lane : warp_size;
    slot = band * members.warp_groups + (has_slot ? warp_group : 0);
    partials_ += slot * members.all_warps * partial_bytes;
    int number = own_warp * static_cast<int>(members.lanes.value) + own_lane;
    const auto [tile_sample, tile_group] = divide(slot, tiling.tile_groups);
    const bool has_line = has_slot && tile_sample < tiling.tile_samples && first_group + tile_group < tiling.groups &&
                          number < members.count;
    group = has_line ? first_group + tile_group : 0;
    const int64_t sample = int64_t{split} * tiling.tile_samples + tile_sample;
    statistic_ = sample * tiling.sample_statistics + (Packs ? quotient(group, members.blocks) : group);
    steps_left_ = has_line ? tiling.steps - (sample < tiling.last_samples ? 0 : 1) : 0;

    unrolled<group_operands>([&](int which) {
      const group_operand& layout = parameters.operands[which];
      offsets_[which] = sample * layout.sample_stride + static_cast<uint32_t>(group) * layout.group_stride;
    });
    int length = has_line ? elements : 0;
    NORMSHIFT_NO_UNROLL
    for (int axis = 0; axis < members.axes; ++axis) {
      const division<int> at = divide(number, members.sizes[axis]);
      number = at.quotient;
      if (!Packs && axis == members.line_axis)
        length = smaller(length, members.line_axis_elements - at.remainder * elements);
      first_element_ += at.remainder * parameters.numbering.strides[axis];
      unrolled<group_operands>([&](int which) {
        offsets_[which] += static_cast<uint32_t>(at.remainder) * parameters.operands[which].strides[axis];
      });
    }
    valid = (1U << length) - 1;
  }

  NORMSHIFT_DEVICE int element_number(int i) const { return first_element_ + i * parameters_.numbering.spacing; }

  /// An element that the line lacks gets some channel that exists.
  NORMSHIFT_DEVICE uint32_t channel_of(int i) const {
    const group_numbering& numbering = parameters_.numbering;
    return group * numbering.channels.value +
           divide(quotient(element_number(i), numbering.period), numbering.channels).remainder;
  }

  /// Where the partials of the group's warps are in shared memory. Odd and even steps have places of their own, so one
  /// barrier a step is enough.
  NORMSHIFT_DEVICE uint32_t partials(int step) const {
    // Hidden, or each address that follows from it would get a register of its own.
    return static_cast<uint32_t>(hidden_from_optimiser(partials_) + (step & 1) * parameters_.partials_bytes);
  }

  NORMSHIFT_DEVICE bool is_in_cluster() const { return Packs && parameters_.members.blocks.value > 1; }

  // The rest is about the sample that the thread will have `ahead` steps from now.

  NORMSHIFT_DEVICE bool has_sample(int ahead = 0) const { return ahead < steps_left_; }

  /// Where the group's mean is, in the caller's arrays.
  NORMSHIFT_DEVICE int64_t statistic(int ahead = 0) const {
    return statistic_ + ahead * parameters_.tiling.step_statistics;
  }

  NORMSHIFT_DEVICE uint32_t valid_at(int ahead = 0) const {
    return has_sample(ahead) ? (Packs ? all_valid : valid) : 0;
  }

  NORMSHIFT_DEVICE loaded load(operand which, int ahead) const {
    return {parameters_.operands[which].lines, offset(which, ahead), valid_at(ahead)};
  }

  NORMSHIFT_DEVICE void prefetch(operand which, int ahead) const {
    const line_layout& layout = parameters_.operands[which].lines;
    if constexpr (Packs) {
      if (has_sample(ahead)) detail::prefetch(layout.base + offset(which, ahead));
    } else {
      prefetch_line<T>(layout, offset(which, ahead), valid_at(ahead));
    }
  }

  /// The whole warp must call.
  NORMSHIFT_DEVICE void store(const pack_values<T>& results) const {
    const line_layout& layout = parameters_.operands[result_operand].lines;
    const pack_bits line = narrow_pack<T>(results);
    if constexpr (Packs) {
      if (has_sample()) *reinterpret_cast<pack_bits*>(layout.base + offset(result_operand, 0)) = line;
    } else {
      store_line<T>(layout, offset(result_operand, 0), valid_at(), line, staging_, make_cache_policy(false));
    }
  }

  NORMSHIFT_DEVICE void next_sample() {
    statistic_ = statistic(1);
    --steps_left_;
    unrolled<group_operands>([&](int which) { offsets_[which] += parameters_.operands[which].step_stride; });
  }

  static constexpr bool takes_packs = Packs;
  int split;       ///< Of the batch, which the block has.
  int first_group; ///< The block's.
  int slot;        ///< Numbers the groups that the block has at a time.
  int group;
  int warp;       ///< Among the group's.
  int lane;       ///< Among the group's in that warp. Those that are left over have `warp_size`.
  uint32_t valid; ///< The elements of the line. None for a thread that only fills up a warp.

private:
  NORMSHIFT_DEVICE uint64_t offset(operand which, int ahead) const {
    return static_cast<uint64_t>(offsets_[which] + ahead * parameters_.operands[which].step_stride);
  }

  const small_group_parameters& parameters_;
  int partials_;
  line_staging staging_;
  int first_element_ = 0;
  int steps_left_;
  int64_t statistic_;
  registers<int64_t, group_operands> offsets_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
