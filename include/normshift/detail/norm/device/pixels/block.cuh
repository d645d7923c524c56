// What the threads of a block share: the channels' parameters, and the pixels' totals.
#pragma once

#include "../passes/channel_values.cuh"
#include "patch.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// So that it moves in and out of shared memory in whole packs.
template <class Value>
struct alignas(pack_bytes) pack_aligned {
  Value value;
};

template <class T>
class pixel_block {
public:
  using real = statistic_t<T>;
  static constexpr int side = side_of<T>;
  enum channel_array : int { gamma, beta, bias };

  NORMSHIFT_DEVICE pixel_block(const pixel_parameters& parameters, const launch_features& features,
                               const pixel_role& role)
      : parameters_(parameters), features_(features), role_(role) {}

  /// The whole block must call. The arrays are filled up with zeros to whole patches.
  NORMSHIFT_DEVICE void stage_channels() const {
    const int channels = parameters_.tiling.channels;
    const bool is_float = features_.has(feature::float_parameters);
    NORMSHIFT_NO_UNROLL
    for (int channel = thread_index(); channel < parameters_.memory.padded_channels; channel += block_threads()) {
      registers<raw_value<T>, 3> raw;
      if (channel < channels) {
        const int index = role_.group * channels + channel;
        raw[gamma].load(parameters_.sources.gamma, index, is_float);
        raw[beta].load(parameters_.sources.beta, index, is_float);
        raw[bias].load(parameters_.bias, index);
      }
      array(gamma)[channel] = parameters_.sources.gamma == nullptr ? 1 : raw[gamma].get(is_float);
      array(beta)[channel] = raw[beta].get(is_float);
      array(bias)[channel] = raw[bias].get();
    }
    sync_block();
  }

  NORMSHIFT_DEVICE patch_row<T> values_of(channel_array which, int first_channel) const {
    return reinterpret_cast<const pack_aligned<patch_row<T>>*>(array(which) + first_channel)->value;
  }

  /// From each member's partials to `finalize(total)` for each of its pixels. The whole block must call.
  template <class Partial, std::size_t Side, class Finalize>
  NORMSHIFT_DEVICE auto all_reduce(const registers<Partial, Side>& own, Finalize finalize) const {
    const pixel_tiling& tiling = parameters_.tiling;
    auto* const partials = reinterpret_cast<pack_aligned<Partial>*>(shared_memory() + parameters_.memory.partials);
    auto* const results = reinterpret_cast<real_pair<real>*>(shared_memory() + parameters_.memory.results);
    const int pitch = tiling.members | 1; // Odd, so that neighbouring threads use different banks.
    const auto output_of = [&](int pixel) { return pixel * tiling.patches + (role_.is_idle ? 0 : role_.patch); };
    if (!role_.is_idle) unrolled<side>([&](int i) { partials[output_of(i) * pitch + role_.member].value = own[i]; });
    sync_block();
    reduce_by_subwarps(
        {thread_index(), block_threads()}, tiling.subwarp_log2, tiling.patches * side,
        [&](int output, strided_range members) {
          return merge_range<side>(Partial{}, members, tiling.members,
                                   [&](int member) { return partials[output * pitch + member].value; });
        },
        [&](int output, const Partial& total) { results[output] = finalize(total); });
    sync_block();
    registers<real_pair<real>, side> found;
    unrolled<side>([&](int i) { found[i] = results[output_of(i)]; });
    return found;
  }

private:
  NORMSHIFT_DEVICE real* array(channel_array which) const {
    return reinterpret_cast<real*>(shared_memory()) + which * parameters_.memory.padded_channels;
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
