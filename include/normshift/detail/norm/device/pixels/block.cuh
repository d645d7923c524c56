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
  using real = typename Member::real;
  static constexpr int side = Member::side;
  enum channel_array : int { gamma, beta, bias };

  NORMSHIFT_DEVICE pixel_block(const pixel_parameters& parameters, const launch_features& features,
                               const pixel_role& role)
      : parameters_(parameters), features_(features), role_(role) {}

  /// The whole block must call, and pass a barrier before `values_of`.
  NORMSHIFT_DEVICE void stage_channels() const {
    const int channels = parameters_.tiling.channels;
    const bool is_float = features_.has(feature::float_parameters);
    NORMSHIFT_NO_UNROLL
    for (int first = thread_index() * side; first < parameters_.memory.padded_channels;
         first += block_threads() * side) {
      const auto load = [&](const void* source, bool has_floats) {
        registers<raw_value<typename Member::element>, side> raw;
        if (source == nullptr) return raw;
        unrolled<side>(
            [&](int i) { raw[i].load(source, role_.group * channels + smaller(first + i, channels - 1), has_floats); });
        return raw;
      };
      const auto gammas = load(parameters_.sources.gamma, is_float);
      const auto betas = load(parameters_.sources.beta, is_float);
      const auto biases = load(parameters_.bias, false);
      const auto store = [&](channel_array which, auto value) {
        registers<real, side> values;
        unrolled<side>([&](int i) { values[i] = value(i); });
        reinterpret_cast<pack_aligned<registers<real, side>>*>(array(which) + first)->value = values;
      };
      store(gamma, [&](int i) { return parameters_.sources.gamma == nullptr ? 1 : gammas[i].get(is_float); });
      store(beta, [&](int i) { return betas[i].get(is_float); });
      store(bias, [&](int i) { return biases[i].get(); });
    }
  }

  /// For each of the member's channels.
  NORMSHIFT_DEVICE typename Member::row values_of(channel_array which) const {
    const auto* const sides = reinterpret_cast<const pack_aligned<registers<real, side>>*>(array(which));
    typename Member::row values;
    unrolled<Member::patches>([&](int patch) {
      const registers<real, side> some = sides[role_.member + patch * parameters_.tiling.members].value;
      unrolled<side>([&](int i) { values[patch * side + i] = some[i]; });
    });
    return values;
  }

  NORMSHIFT_DEVICE typename Member::values widened(const typename Member::lines& lines, bool with_bias) const {
    typename Member::values values;
    Member::for_each([&](int pixel, int i) { values[pixel][i] = Member::at(lines, pixel, i); });
    if (with_bias) {
      const typename Member::row row = values_of(bias);
      unrolled<side>([&](int pixel) { add_to(values[pixel], row); });
    }
    return values;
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
  NORMSHIFT_DEVICE real* array(channel_array which) const {
    return reinterpret_cast<real*>(shared_memory()) + which * parameters_.memory.padded_channels;
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
