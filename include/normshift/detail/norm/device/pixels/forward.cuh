// Forward for the pixels of one patch.
#pragma once

#include "../passes/moment_accumulators.cuh"
#include "../passes/statistics.cuh"
#include "block.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
NORMSHIFT_DEVICE void round_patch(patch_values<T>& values) {
  for_each_in_patch<T>([&](int pixel, int i) { values[pixel][i] = widen(narrow<T>(values[pixel][i])); });
}

/// An operand, with the addend added if the call has one.
template <class T, class Step>
NORMSHIFT_DEVICE patch_values<T> load_with_addend(const Step& step, operand which, const launch_features& features) {
  const patch_lines<T> first = step.load(which);
  if (!features.has(addend_operand)) return first.get();
  const patch_values<T> addend = step.load(addend_operand).get();
  patch_values<T> values = first.get();
  unrolled<side_of<T>>([&](int pixel) { add_to(values[pixel], addend[pixel]); });
  return values;
}

template <class T, class Activation>
class pixel_forward {
public:
  using real = statistic_t<T>;
  static constexpr int side = side_of<T>;
  static constexpr feature_set inputs = feature_set{1} << x_operand | feature_set{1} << addend_operand;

  NORMSHIFT_DEVICE pixel_forward(const pixel_parameters& parameters, const launch_features& features,
                                 const pixel_role& role, const Activation& activation)
      : block(parameters, features, role), constants_(parameters.constants), saved_(parameters.saved),
        features_(features), role_(role), activation_(activation) {}

  NORMSHIFT_DEVICE void begin() const {}

  template <class Meanwhile>
  NORMSHIFT_DEVICE void normalise(const pixel_walk<T>& walk, Meanwhile meanwhile) const {
    const real shrink = moment_unit<T>(features_).shrink;
    registers<moments<real>, side> own = {};
    walk.template for_each_step<inputs>([&](const auto& step) {
      const patch_values<T> x = input(step);
      const real count = own[0].count; // The same for all, which spares divisions.
      unrolled<side>([&](int pixel) {
        own[pixel].count = count;
        own[pixel] = merge(own[pixel], moments_of_line(x[pixel], shrink, (1U << step.extent.channels) - 1));
      });
    });
    meanwhile();
    const auto statistics = block.all_reduce(
        own, [&](const moments<real>& total) { return mean_and_rstd<T>(total, constants_, features_); });
    unrolled<side>([&](int pixel) {
      if (role_.member != 0 || pixel >= walk.pixels) return;
      write_if_wanted(saved_.mean, walk.statistic(pixel), statistics[pixel].first);
      write_if_wanted(saved_.rstd, walk.statistic(pixel), statistics[pixel].second);
    });

    walk.template for_each_step<inputs | outputs>([&](const auto& step) {
      patch_values<T> x = input(step);
      if (features_.has(sum_operand)) step.store(sum_operand, x);
      const patch_row<T> gamma = block.values_of(block.gamma, step.channel);
      const patch_row<T> beta = block.values_of(block.beta, step.channel);
      for_each_in_patch<T>([&](int pixel, int i) {
        const auto [mean, rstd] = statistics[pixel];
        x[pixel][i] = static_cast<real>(activation_.value((x[pixel][i] - mean) * rstd * gamma[i] + beta[i]));
      });
      step.store(result_operand, x);
    });
  }

  NORMSHIFT_DEVICE void finish() const {}

  pixel_block<T> block;

private:
  static constexpr feature_set outputs = feature_set{1} << result_operand | feature_set{1} << sum_operand;

  template <class Step>
  NORMSHIFT_DEVICE patch_values<T> input(const Step& step) const {
    patch_values<T> x = load_with_addend<T>(step, x_operand, features_);
    if (features_.has(feature::modulation)) {
      const patch_row<T> bias = block.values_of(block.bias, step.channel);
      unrolled<side>([&](int pixel) { add_to(x[pixel], bias); });
    }
    if (features_.has(feature::summed)) round_patch<T>(x);
    return x;
  }

  const domain_constants& constants_;
  const saved_statistics& saved_;
  const launch_features& features_;
  const pixel_role& role_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
