// Which line of which group a thread has, and in which samples.
#pragma once

#include "../channel_values.cuh"
#include "../line_reader.cuh"
#include "../mask.cuh"
#include "../stage_chain.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// With `Packs`, each line of each operand is an aligned pack, and no code for any other is compiled. It is the
/// `Source` of a `stage_chain`.
template <class T, bool Backward, bool Packs, stage_set Possible>
class group_member : public pack_source<T, Possible> {
public:
  static constexpr bool takes_quick_silu = !Backward;
  static constexpr bool has_loaded_all = false;
  static constexpr int elements = pack_elements<T>;
  static constexpr int partial_bytes = message_bytes(sizeof(T));
  static constexpr uint32_t all_valid = (1U << elements) - 1;

  class loaded {
  public:
    NORMSHIFT_DEVICE loaded(const group_member& member, operand which, int ahead)
        : features_(&member.features_), is_narrow_(Packs && Backward && member.reader().is_narrow(which)) {
      replace(member, which, ahead);
    }

    /// A pack that is not valid leaves the one before.
    NORMSHIFT_DEVICE void replace(const group_member& member, operand which, int ahead) {
      const uint32_t valid = member.valid_at(ahead);
      if constexpr (!Packs) {
        line_ = member.reader().start_loading(which, member.records_[which].lines, member.offset(which, ahead), valid);
      } else if (!is_narrow_) {
        load_pack_if<0>(valid, member.pack_address(which, ahead), line_);
      } else if (valid != 0) {
        narrow_ = member.reader().load_narrow_pack(member.pack_address(which, ahead));
      }
    }

    NORMSHIFT_DEVICE pack_values<T> get() const {
      if constexpr (line_reader<T, Possible>::may_widen) {
        if (is_narrow_) return line_reader<T, Possible>{*features_}.widened_pack(narrow_);
      }
      if constexpr (Packs) {
        return widen_pack<T>(line_);
      } else {
        return widen_pack<T>(line_.get());
      }
    }

  private:
    const launch_features* features_;
    bool is_narrow_;
    std::conditional_t<Packs, pack_bits, loaded_line<T>> line_ = {};
    uint64_t narrow_ = 0; // In its place, for a dy of 16 bits.
  };

  NORMSHIFT_DEVICE group_member(const small_group_parameters& parameters, const group_operand* records,
                                const launch_features& features)
      : parameters_(parameters), records_{records, Possible}, features_(features),
        partials_(static_cast<int>(shared_base_address())), staging_(partials_ + parameters.staging, thread_index()) {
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
    sample_ = sample;
    statistic_ = sample * tiling.sample_statistics + (Packs ? quotient(group, members.blocks) : group);
    steps_left_ = has_line ? tiling.steps - (sample < tiling.last_samples ? 0 : 1) : 0;

    for_each_operand<Possible>([&](operand which) {
      const group_operand& layout = records_[which];
      offsets_[which] = sample * layout.sample_stride + static_cast<uint32_t>(group) * layout.group_stride;
    });
    int length = has_line ? elements : 0;
    NORMSHIFT_UNROLL_IF_CONSTANT
    for (int axis = 0; axis < max_group_axes && axis < members.axes; ++axis) {
      const division<int> at = divide(number, members.sizes[axis]);
      number = at.quotient;
      if (!Packs && axis == members.line_axis)
        length = smaller(length, members.line_axis_elements - at.remainder * elements);
      first_element_ += at.remainder * parameters.numbering.strides[axis];
      for_each_operand<Possible>([&](operand which) {
        const group_operand& layout = records_[which];
        offsets_[which] += reader().stored(at.remainder, layout.repeats, axis) * layout.strides[axis];
      });
    }
    valid = (1U << length) - 1;
    if constexpr (joins) is_past_join_ = channels()[0] >= parameters.join;
  }

  /// Worked out anew, which spares the steps the registers of what only their end needs.
  NORMSHIFT_DEVICE group_member at_start() const { return {parameters_, records_.first, features_}; }

  NORMSHIFT_DEVICE const launch_features& features() const { return features_; }

  /// Hidden, or all that follows from these would be kept in registers from step to step.
  NORMSHIFT_DEVICE registers<int, elements> element_numbers() const {
    const int first = hidden_from_optimiser(first_element_);
    return registers<int, elements>::made_by([&](int i) { return first + i * parameters_.numbering.spacing; });
  }

  /// An element that the line lacks gets some channel that exists.
  NORMSHIFT_DEVICE registers<int, elements> channels() const {
    const group_numbering& numbering = parameters_.numbering;
    return element_numbers().map([&](int number) {
      return group * static_cast<int>(numbering.channels.value) +
             divide(quotient(number, numbering.period), numbering.channels).remainder;
    });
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

  NORMSHIFT_DEVICE loaded start_loading(operand which, int ahead) const { return {*this, which, ahead}; }

  NORMSHIFT_DEVICE void load_next(operand which, loaded& line) const { line.replace(*this, which, 1); }

  /// Those of `operands` that the launch reads.
  NORMSHIFT_DEVICE void prefetch(int ahead, stage_set operands = all_operands) const {
    for_each_operand<Possible & read_operands<Backward>>([&](operand which) {
      if (!features_.uses(operands & stage_set{1} << which)) return;
      if constexpr (Packs) {
        if (has_sample(ahead)) detail::prefetch(reader().address(which, pack_address(which, ahead), 0));
      } else {
        reader().prefetch_line(which, records_[which].lines, offset(which, ahead), valid_at(ahead));
      }
    });
  }

  // And these are about the sample that it has now.

  NORMSHIFT_DEVICE pack_values<T> load(operand which) const { return start_loading(which, 0).get(); }

  /// The whole warp must call.
  NORMSHIFT_DEVICE void store(operand which, const pack_bits& line) const {
    if constexpr (Packs) {
      if (has_sample()) *reinterpret_cast<pack_bits*>(pack_address(which, 0)) = line;
    } else {
      store_line<T>(records_[which].lines, offset(which, 0), valid_at(), line, staging_, make_cache_policy(false));
    }
  }

  template <class Body>
  NORMSHIFT_DEVICE void for_each_result_line(const pack_values<T>& y, Body body) const {
    line_layout layout = records_[result_operand].lines;
    if (Packs) layout.access = line_access::packs;
    visit_line<T>(layout, offset(result_operand, 0), valid_at(), y, body);
  }

  NORMSHIFT_DEVICE uint32_t load_mask() const {
    if (!Packs) return mask().load();
    return has_sample() ? parameters_.mask[offset(x_operand, 0) / pack_bytes] : 0;
  }
  NORMSHIFT_DEVICE void store_mask(uint32_t bits) const {
    Packs ? mask().store_pack(bits) : mask().store_as_warp(bits);
  }

  /// Also asks L2 for those of the next step.
  NORMSHIFT_DEVICE channel_terms<pack_values<T>> terms() const {
    if (!features_.has(feature::matrices)) return {};
    const registers<int, elements> own = channels();
    // All the loads are issued before any is waited for.
    registers<registers<raw_value<T>, elements>, stage_matrices::size> entries;
    fold_stages(features_, [&](int number) {
      const sample_channel_view<const void>& matrix = parameters_.matrices.matrices[number];
      if (matrix.data == nullptr || !has_sample()) return 0;
      const T* const row = static_cast<const T*>(matrix.data) + sample_ * matrix.row_stride;
      unrolled<elements>([&](int i) { entries[number][i].load_from(row + static_cast<uint32_t>(own[i])); });
      if (has_sample(1)) detail::prefetch(row + parameters_.tiling.step_samples * matrix.row_stride + own[0]);
      return 0;
    });
    return fold_stages(features_, [&](int number) {
      return pack_values<T>::made_by([&](int i) { return entries[number][i].get(); });
    });
  }

  NORMSHIFT_DEVICE int64_t sample() const { return sample_; }

  NORMSHIFT_DEVICE void next_sample() {
    statistic_ = statistic(1);
    sample_ += parameters_.tiling.step_samples;
    --steps_left_;
    for_each_operand<Possible>([&](operand which) { offsets_[which] += records_[which].step_stride; });
  }

  static constexpr bool takes_packs = Packs;
  static constexpr bool has_operands = stage_choice{0, Possible}.has_operands();
  int split;       ///< Of the batch, which the block has.
  int first_group; ///< The block's.
  int slot;        ///< Numbers the groups that the block has at a time.
  int group;
  int warp;       ///< Among the group's.
  int lane;       ///< Among the group's in that warp. Those that are left over have `warp_size`.
  uint32_t valid; ///< The elements of the line. None for a thread that only fills up a warp.

private:
  static constexpr bool joins = Packs && (Possible & set_of<stages::join>) != 0;

  NORMSHIFT_DEVICE line_reader<T, Possible> reader() const { return {features_}; }

  NORMSHIFT_DEVICE char* pack_address(operand which, int ahead) const {
    const auto in = [&](operand part) { return records_[part].lines.base + offset(part, ahead); };
    if constexpr (joins) {
      if (which == x_operand && is_past_join_ && features_.has(x2_operand)) return in(x2_operand);
      if (which == result_operand && Backward && is_past_join_ && features_.has(dx2_operand)) return in(dx2_operand);
    }
    return in(which);
  }

  NORMSHIFT_DEVICE uint64_t offset(operand which, int ahead) const {
    return static_cast<uint64_t>(offsets_[which] + ahead * records_[which].step_stride);
  }

  NORMSHIFT_DEVICE line_mask<T> mask() const {
    return {parameters_.mask, records_[x_operand].lines, offset(x_operand, 0), valid_at()};
  }

  const small_group_parameters& parameters_;
  operand_records<group_operand> records_;
  const launch_features& features_;
  int partials_;
  line_staging staging_;
  int first_element_ = 0;
  bool is_past_join_ = false;
  int steps_left_;
  int64_t sample_, statistic_;
  registers<int64_t, operand_count> offsets_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
