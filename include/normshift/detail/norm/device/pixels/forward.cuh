// Forward for one member of a few pixels.
#pragma once

#include "../reduce/moment_accumulators.cuh"
#include "../statistics.cuh"
#include "source.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Policy>
NORMSHIFT_DEVICE void pixel_forward(const typename Policy::arguments& arguments, const launch_features& features,
                                    const pixel_role& role) {
  using member_type = typename Policy::member;
  using element = typename member_type::element;
  using real = statistic_t<element>;
  constexpr int side = member_type::side;
  const pixel_parameters& parameters = arguments.parameters;
  const pixel_tiling& tiling = parameters.tiling;
  const int first_patch = role.split * tiling.patches;
  const member_type member(tiling, role, first_patch);
  const pixel_block<member_type> block(parameters, features, role);
  pixel_source<Policy> source(arguments, features, member);
  const stage_chain<pixel_source<Policy>, typename Policy::own, false> stages(source, arguments.own);

  typename member_type::lines input = source.start_loading(x_operand);
  source.template prefetch<read_in_second_walk<false>>();
  const bool has_terms = features.has(feature::matrices);
  if (features.has(feature::summed)) {
    source.load_early();
    block.stage_channels();
    sync_block();
    input = source.by_pixel(x_operand, input);
    source.finish_early();
    input = source.narrow(source.with_addend(block, stages.before_statistics(member_type::widened(input))));
    if (features.has(sum_operand)) source.store(sum_operand, input);
  } else {
    block.stage_channels();
    if (has_terms) sync_block();
    input = source.by_pixel(x_operand, input);
  }
  typename member_type::values x = member_type::widened(input);
  if (has_terms && !features.has(feature::summed)) x = source.with_addend(block, x);

  const real shrink = moment_unit<element>(features).shrink;
  const uint32_t valid = member.valid();
  const auto own = registers<moments<real>, side>::made_by([&](int pixel) {
    return moments_of_line(member_type::row::made_by([&](int i) { return x[pixel * member_type::channels + i]; }),
                           shrink, valid);
  });
  const auto statistics = block.all_reduce(own, [&](const moments<real>& total, int patch, int pixel) {
    const real_pair<real> found = mean_and_rstd<element>(total, parameters.constants, features);
    const patch_place place(tiling, first_patch + patch, side);
    if (pixel < place.pixels) {
      write_if_wanted(parameters.saved.mean, place.statistic(tiling, pixel, role.group), found.first);
      write_if_wanted(parameters.saved.rstd, place.statistic(tiling, pixel, role.group), found.second);
    }
    return found;
  });

  member_type::for_each(
      [&](int i, int pixel, int /*channel*/) { x[i] = (x[i] - statistics[pixel].first) * statistics[pixel].second; });
  x = source.with_gain(x.times_plus(block.values_of(block.scale), block.values_of(block.shift)));
  result_writer<element, Policy::possible> result(parameters.conversion, features);
  result.write(source, stages.after_statistics(x));
  result.finish();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
