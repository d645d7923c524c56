// Backward for the pixels of one patch. With n = (x - mean) * rstd, g = gamma * dz, and M channels:
//
//   dx = rstd * (g - sum(g) / M - n * sum(g * n) / M)
//
// Each thread has its own sums for dgamma and dbeta in shared memory, over all the patches that it takes.
#pragma once

#include "../../../../activations.cuh"
#include "../exchange/message.cuh"
#include "../long_sums.cuh"
#include "forward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, class Activation>
class pixel_backward {
public:
  using real = statistic_t<T>;
  static constexpr int side = side_of<T>;
  static constexpr feature_set inputs =
      feature_set{1} << x_operand | feature_set{1} << dy_operand | feature_set{1} << addend_operand;

  NORMSHIFT_DEVICE pixel_backward(const pixel_parameters& parameters, const launch_features& features,
                                  const pixel_role& role, const Activation& activation)
      : block(parameters, features, role), parameters_(parameters), features_(features), role_(role),
        activation_(activation) {}

  NORMSHIFT_DEVICE void begin() const {
    let_next_kernel_start();
    if (!features_.has(feature::sums_affine)) return;
    NORMSHIFT_NO_UNROLL
    for (int i = thread_index(); i < parameters_.tiling.patches * share_pitch(); i += block_threads())
      shares_of(0)[i] = {};
  }

  template <class Meanwhile>
  NORMSHIFT_DEVICE void normalise(const pixel_walk<T>& walk, Meanwhile meanwhile) const {
    by_pixel given = {};
    unrolled<side>([&](int pixel) {
      if (pixel >= walk.pixels) return;
      given[pixel] = {read_or_zero<real>(parameters_.sources.mean, walk.statistic(pixel)),
                      static_cast<const real*>(parameters_.sources.spread)[walk.statistic(pixel)]};
    });
    by_pixel own = {};
    walk.template for_each_step<inputs>([&](const auto& step) {
      const terms term = recompute(step, given);
      by_pixel shares = {}; // By channel, of which a patch has as many.
      for_each_in_patch<T>([&](int pixel, int i) {
        const real product = term.dz[pixel][i] * term.normalised[pixel][i];
        own[pixel].first += term.gamma[i] * term.dz[pixel][i];
        own[pixel].second += term.gamma[i] * product;
        shares[i] = merge(shares[i], {product, term.dz[pixel][i]});
      });
      if (!features_.has(feature::sums_affine)) return;
      by_pixel& kept = reinterpret_cast<pack_aligned<by_pixel>*>(shares_of(role_.patch) + step.channel)->value;
      kept = merge(kept, shares);
    });
    meanwhile();
    by_pixel totals = block.all_reduce(own, [](const real_pair<real>& total) { return total; });
    unrolled<side>([&](int pixel) {
      totals[pixel].first *= value_of<real>(parameters_.constants.mean_weight);
      totals[pixel].second *= variance_weight_at(given[pixel].second, parameters_.constants, features_);
    });

    walk.template for_each_step<inputs | second_walk_only>([&](const auto& step) {
      const terms term = recompute(step, given);
      patch_values<T> dx;
      for_each_in_patch<T>([&](int pixel, int i) {
        const real direct = term.gamma[i] * term.dz[pixel][i] - totals[pixel].first;
        dx[pixel][i] = given[pixel].second * (direct - term.normalised[pixel][i] * totals[pixel].second);
      });
      if (features_.has(dsum_operand)) {
        const patch_values<T> dsum = step.load(dsum_operand).get();
        unrolled<side>([&](int pixel) { add_to(dx[pixel], dsum[pixel]); });
      }
      step.store(result_operand, dx);
    });
  }

  /// Leaves the block's share of each channel's dgamma and dbeta for `take_final_sums`.
  NORMSHIFT_DEVICE void finish() const {
    if (!features_.has(feature::sums_affine)) return;
    const pixel_tiling& tiling = parameters_.tiling;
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

  pixel_block<T> block;

private:
  using by_pixel = registers<real_pair<real>, side>;
  static constexpr feature_set second_walk_only = feature_set{1} << result_operand | feature_set{1} << dsum_operand;

  struct terms {
    patch_values<T> normalised, dz;
    patch_row<T> gamma;
  };

  /// Both terms are 0 for elements that do not exist.
  template <class Step>
  NORMSHIFT_DEVICE terms recompute(const Step& step, const by_pixel& given) const {
    const patch_lines<T> x = step.load(x_operand);
    terms term;
    term.dz = load_with_addend<T>(step, dy_operand, features_);
    if (features_.has(feature::summed)) round_patch<T>(term.dz);
    term.normalised = x.get();
    if (features_.has(feature::modulation)) {
      const patch_row<T> bias = block.values_of(block.bias, step.channel);
      unrolled<side>([&](int pixel) { add_to(term.normalised[pixel], bias); });
    }
    term.gamma = block.values_of(block.gamma, step.channel);
    const patch_row<T> beta = block.values_of(block.beta, step.channel);
    for_each_in_patch<T>([&](int pixel, int i) {
      real& normalised = term.normalised[pixel][i];
      normalised = (normalised - given[pixel].first) * given[pixel].second;
      term.dz[pixel][i] = gradient_through(activation_, normalised * term.gamma[i] + beta[i], term.dz[pixel][i]);
    });
    if (step.extent.pixels + step.extent.channels < 2 * side) {
      for_each_in_patch<T>([&](int pixel, int i) {
        if (pixel >= step.extent.pixels || i >= step.extent.channels) term.normalised[pixel][i] = term.dz[pixel][i] = 0;
      });
    }
    return term;
  }

  /// The extra two keep the rows of neighbouring patches in different banks.
  NORMSHIFT_DEVICE int share_pitch() const { return parameters_.memory.padded_channels + 2; }
  NORMSHIFT_DEVICE real_pair<real>* shares_of(int patch) const {
    return reinterpret_cast<real_pair<real>*>(shared_memory() + parameters_.memory.shares) + patch * share_pitch();
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
