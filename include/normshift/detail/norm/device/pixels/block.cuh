// What the threads of a block share: the channels' parameters, and the pixels' totals.
#pragma once

#include "../channel_values.cuh"
#include "../reduce/subwarp_reduce.cuh"
#include "member.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// So that it moves in and out of shared memory in whole packs.
template <class Value>
struct alignas(pack_bytes) pack_aligned {
  Value value;
};

template <class Member>
class pixel_block {
public:
  using element = typename Member::element;
  using real = typename Member::real;
  static constexpr int side = Member::side;
  enum channel_array : int { scale, shift, addend };

  NORMSHIFT_DEVICE pixel_block(const pixel_parameters& parameters, const launch_features& features,
                               const pixel_role& role)
      : parameters_(parameters), features_(features), role_(role) {}

  /// With the rows that all pixels share folded in. The whole block must call, and pass a barrier before `values_of`.
  NORMSHIFT_DEVICE void stage_channels() const {
    // The entries of a few channels in every matrix would not fit beside the patches that are on their way.
    if (features_.has(feature::matrices)) return stage_in_batches<1>();
    stage_in_batches<side>();
  }

  /// One of the block's group.
  NORMSHIFT_DEVICE channel_values<element> load_channel(int channel) const {
    channel_values<element> loaded;
    loaded.load(parameters_.sources, parameters_.shared_rows, features_, 0,
                role_.group * parameters_.tiling.channels + channel);
    return loaded;
  }

  /// For each of the member's elements.
  NORMSHIFT_DEVICE typename Member::values values_of(channel_array which) const {
    const auto* const sides = reinterpret_cast<const pack_aligned<registers<real, side>>*>(array(which));
    typename Member::row values;
    unrolled<Member::patches>([&](int patch) {
      const registers<real, side> some = sides[role_.member + patch * parameters_.tiling.members].value;
      unrolled<side>([&](int i) { values[patch * side + i] = some[i]; });
    });
    return Member::in_each_pixel(values);
  }

  /// From each member's partials to a result for each of its pixels, for which one thread calls
  /// `finalize(total, patch, pixel)`. The whole block must call.
  template <class Partial, std::size_t Side, class Finalize>
  NORMSHIFT_DEVICE auto all_reduce(const registers<Partial, Side>& own, Finalize finalize) const {
    const pixel_tiling& tiling = parameters_.tiling;
    const pixel_memory& memory = parameters_.memory;
    const auto partials_of = [&](int patch, int pixel) {
      return reinterpret_cast<pack_aligned<Partial>*>(shared_memory() + memory.partials) +
             (patch * memory.patch_pitch + pixel * memory.pixel_pitch);
    };
    auto* const results = reinterpret_cast<real_pair<real>*>(shared_memory() + memory.results);

    if (!role_.is_idle) unrolled<side>([&](int i) { partials_of(role_.patch, i)[role_.member].value = own[i]; });
    sync_block();
    reduce_by_subwarps(
        {thread_index(), block_threads()}, tiling.subwarp_log2, tiling.patches * side,
        [&](uint32_t output, strided_range members) {
          const auto* const partials = partials_of(output / side, output % side);
          return merge_range<side>(Partial{}, members, tiling.members,
                                   [&](int member) { return partials[member].value; });
        },
        [&](uint32_t output, const Partial& total) {
          results[output] = finalize(total, output / side, output % side);
        });
    sync_block();
    return reinterpret_cast<const pack_aligned<registers<real_pair<real>, side>>*>(results)[role_.patch].value;
  }

private:
  template <int Batch>
  NORMSHIFT_DEVICE void stage_in_batches() const {
    NORMSHIFT_NO_UNROLL
    for (int first = thread_index() * Batch; first < parameters_.memory.padded_channels;
         first += block_threads() * Batch) {
      const auto loaded = registers<channel_values<element>, Batch>::made_by(
          [&](int i) { return load_channel(smaller(first + i, parameters_.tiling.channels - 1)); });
      unrolled<Batch>([&](int i) {
        const column_coefficients<real> own = loaded[i].coefficients(parameters_.sources, features_, 0);
        array(scale)[first + i] = own.scale;
        array(shift)[first + i] = own.shift;
        array(addend)[first + i] = -own.centre;
      });
    }
  }

  NORMSHIFT_DEVICE real* array(channel_array which) const {
    return reinterpret_cast<real*>(shared_memory()) + which * parameters_.memory.padded_channels;
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
