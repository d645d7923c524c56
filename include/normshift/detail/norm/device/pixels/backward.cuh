// Backward for one member of a few pixels. With n = (x - mean) * rstd, g = gamma * dz, and M channels:
//
//   dx = rstd * (g - sum(g) / M - n * sum(g * n) / M)
//
// The member's sums for dgamma and dbeta stay in registers, over all the pixels that it takes.
#pragma once

#include "../../../../activations.cuh"
#include "../reduce/long_sums.cuh"
#include "../reduce/message.cuh"
#include "forward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, class Activation>
class pixel_backward {
public:
  using real = statistic_t<T>;
  using member_type = pixel_member<T, true>;
  static constexpr int side = member_type::side;

  NORMSHIFT_DEVICE pixel_backward(const pixel_parameters& parameters, const launch_features& features,
                                  const pixel_role& role, const Activation& activation)
      : block(parameters, features, role), parameters_(parameters), features_(features), role_(role),
        activation_(activation) {}

  /// `while_loading()` is called once the loads are under way.
  template <class WhileLoading>
  NORMSHIFT_DEVICE void normalise(const member_type& member, WhileLoading while_loading) {
    const column_sources& sources = parameters_.sources;
    lines dy = member.load(dy_operand);
    if (features_.has(addend_operand)) {
      const lines dy2 = member.by_pixel(addend_operand, member.load(addend_operand));
      dy = member.by_pixel(dy_operand, dy);
      dy = member.by_pixel(dy_operand, member_type::narrowed([&](int pixel, int i) {
                             return member_type::at(dy, pixel, i) + member_type::at(dy2, pixel, i);
                           }));
    }
    const lines x = member.load(x_operand);
    by_pixel given = {};
    unrolled<side>([&](int pixel) {
      if (pixel >= member.place.pixels) return;
      const int64_t index = member.place.statistic(parameters_.tiling, pixel, role_.group);
      given[pixel] = {read_or_zero<real>(sources.mean, index), static_cast<const real*>(sources.spread)[index]};
    });
    while_loading();

    values gradient = block.widened(member.by_pixel(dy_operand, dy), false); // It becomes dz, then g, and then dx.
    values normalised = block.widened(member.by_pixel(x_operand, x), features_.has(feature::modulation));
    const typename member_type::row gamma = block.values_of(block.gamma);
    const typename member_type::row beta = block.values_of(block.beta);
    member_type::for_each([&](int pixel, int i) {
      normalised[pixel][i] = (normalised[pixel][i] - given[pixel].first) * given[pixel].second;
      gradient[pixel][i] = gradient_through(activation_, normalised[pixel][i] * gamma[i] + beta[i], gradient[pixel][i]);
    });
    if (!member.is_whole()) {
      const uint32_t valid = member.valid();
      member_type::for_each([&](int pixel, int i) {
        if (pixel >= member.place.pixels || (valid >> i & 1U) == 0) normalised[pixel][i] = gradient[pixel][i] = 0;
      });
    }

    by_pixel own = {};
    member_type::for_each([&](int pixel, int i) {
      shares_[i].first += gradient[pixel][i] * normalised[pixel][i];
      shares_[i].second += gradient[pixel][i];
      gradient[pixel][i] *= gamma[i];
      own[pixel].first += gradient[pixel][i];
      own[pixel].second += gradient[pixel][i] * normalised[pixel][i];
    });
    by_pixel totals =
        block.all_reduce(own, [](const real_pair<real>& total, int /*patch*/, int /*pixel*/) { return total; });
    unrolled<side>([&](int pixel) {
      totals[pixel].first *= value_of<real>(parameters_.constants.mean_weight);
      totals[pixel].second *= variance_weight_at(given[pixel].second, parameters_.constants, features_);
    });
    member_type::for_each([&](int pixel, int i) {
      const real direct = gradient[pixel][i] - totals[pixel].first;
      gradient[pixel][i] = given[pixel].second * (direct - normalised[pixel][i] * totals[pixel].second);
    });
    if (features_.has(dsum_operand)) {
      const lines dsum = member.by_pixel(dsum_operand, member.load(dsum_operand));
      member_type::for_each([&](int pixel, int i) { gradient[pixel][i] += member_type::at(dsum, pixel, i); });
    }
    member.store(result_operand, member_type::narrowed([&](int pixel, int i) { return gradient[pixel][i]; }));
  }

  /// Leaves the block's share of each channel's dgamma and dbeta for `take_final_sums`.
  NORMSHIFT_DEVICE void finish() const {
    if (!features_.has(feature::sums_affine)) return;
    const pixel_tiling& tiling = parameters_.tiling;
    if (!role_.is_idle) {
      unrolled<member_type::channels>([&](int i) {
        shares_of(role_.patch)[(role_.member + i / side * tiling.members) * side + i % side] = shares_[i];
      });
    }
    sync_block();
    const int64_t first = int64_t{block_index()} * tiling.channels;
    reduce_by_subwarps(
        {thread_index(), block_threads()}, parameters_.share_subwarp_log2, tiling.channels,
        [&](int channel, strided_range patches) {
          return merge_range<side>(real_pair<real>{}, patches, tiling.patches,
                                   [&](int patch) { return shares_of(patch)[channel]; });
        },
        [&](int channel, const real_pair<real>& total) {
          gradient_message<real>(total).write(gradient_message<real>::nth(parameters_.pairs, first + channel));
        });
  }

  pixel_block<member_type> block;

private:
  using lines = typename member_type::lines;
  using values = typename member_type::values;
  using by_pixel = registers<real_pair<real>, side>;

  /// The extra one keeps the rows of neighbouring patches in different banks.
  NORMSHIFT_DEVICE real_pair<real>* shares_of(int patch) const {
    const pixel_memory& memory = parameters_.memory;
    return reinterpret_cast<real_pair<real>*>(shared_memory() + memory.shares) + patch * (memory.padded_channels + 1);
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
  const Activation& activation_;
  registers<real_pair<real>, member_type::channels> shares_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
