// Forward for one member of a few pixels.
#pragma once

#include "../reduce/moment_accumulators.cuh"
#include "../statistics.cuh"
#include "block.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T, class Activation>
NORMSHIFT_DEVICE void pixel_forward(const pixel_parameters& parameters, const launch_features& features,
                                    const pixel_role& role, const Activation& activation) {
  using real = statistic_t<T>;
  using member_type = pixel_member<T, false>;
  using lines = typename member_type::lines;
  constexpr int side = member_type::side;
  const pixel_tiling& tiling = parameters.tiling;
  const int first_patch = role.split * tiling.patches;
  const member_type member(parameters, role, first_patch);
  const pixel_block<member_type> block(parameters, features, role);
  lines input = member.load(x_operand);
  const bool has_bias = features.has(feature::modulation);
  if (features.has(feature::summed)) {
    lines skip;
    if (features.has(addend_operand)) skip = member.load(addend_operand);
    block.stage_channels();
    sync_block();
    input = member.by_pixel(x_operand, input);
    skip = member.by_pixel(addend_operand, skip);
    const typename member_type::row bias = block.values_of(block.bias);
    input = member_type::narrowed(
        [&](int pixel, int i) { return member_type::at(input, pixel, i) + member_type::at(skip, pixel, i) + bias[i]; });
    if (features.has(sum_operand)) member.store(sum_operand, input);
  } else {
    block.stage_channels();
    if (has_bias) sync_block();
    input = member.by_pixel(x_operand, input);
  }
  typename member_type::values x = block.widened(input, has_bias && !features.has(feature::summed));

  const real shrink = moment_unit<T>(features).shrink;
  const uint32_t valid = member.valid();
  registers<moments<real>, side> own;
  unrolled<side>([&](int pixel) { own[pixel] = moments_of_line(x[pixel], shrink, valid); });
  const auto statistics = block.all_reduce(own, [&](const moments<real>& total, int patch, int pixel) {
    const real_pair<real> found = mean_and_rstd<T>(total, parameters.constants, features);
    const patch_place place(tiling, first_patch + patch, side);
    if (pixel < place.pixels) {
      write_if_wanted(parameters.saved.mean, place.statistic(tiling, pixel, role.group), found.first);
      write_if_wanted(parameters.saved.rstd, place.statistic(tiling, pixel, role.group), found.second);
    }
    return found;
  });

  member_type::for_each(
      [&](int pixel, int i) { x[pixel][i] = (x[pixel][i] - statistics[pixel].first) * statistics[pixel].second; });
  const typename member_type::row gamma = block.values_of(block.gamma);
  const typename member_type::row beta = block.values_of(block.beta);
  member.store(result_operand, member_type::narrowed([&](int pixel, int i) {
                 return static_cast<real>(activation.value(x[pixel][i] * gamma[i] + beta[i]));
               }));
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
