#include "norm_case.hpp"

#include "chooser.hpp"

#include <numeric>

namespace support {
namespace {

void choose_sizes(norm_case& test, chooser& choose, int64_t max_elements) {
  const auto rank = choose.among<int64_t>({2, 3, 3, 4, 4, 4, 5});
  test.groups = choose.among<int64_t>({1, 2, 3, 4, 8, 8, 16, 32});
  auto width = choose.among<int64_t>({1, 1, 2, 3, 4, 8, 10, 16, 30, choose.up_to(700)});
  width = std::min(width, std::max<int64_t>(1, max_elements / test.groups / 4));
  int64_t room = max_elements / (test.groups * width);
  test.sizes = {choose.up_to(std::min<int64_t>(room, rank == 2 || choose.one_in(3) ? room : 4)), test.groups * width};
  room /= test.sizes[0];
  for (int64_t axis = 2; axis < rank; ++axis) {
    int64_t size = axis + 1 == rank && choose.one_in(2) ? choose.between(1, room) : choose.up_to(room);
    if (size >= 8 && choose.one_in(2)) size -= size % 8;
    test.sizes.push_back(size);
    room /= size;
  }
  if (choose.one_in(60)) test.sizes[static_cast<std::size_t>(choose.between(0, rank - 1))] = 0;
}

/// Before the placements, which need the padded sizes and replace the empty ones here.
void choose_fusions(norm_case& test, chooser& choose) {
  const bool group = test.kind == norm_kind::group;
  const auto spatial_axes = static_cast<int>(test.sizes.size()) - 2;
  for (std::optional<placement>* tensor : {&test.skip, &test.sum, &test.dsum}) {
    if (group && choose.one_in(3)) tensor->emplace();
  }
  if (!group || choose.one_in(3)) test.dy2.emplace();
  if (group && !choose.one_in(3))
    test.sample_axes = choose.one_in(2) ? spatial_axes : static_cast<int>(choose.between(0, spatial_axes));
  test.subtract_mean = !group || !choose.one_in(4);
  if (group && choose.one_in(5)) test.epsilon_mode = ns::epsilon_mode::least_length;
  if (!choose.one_in(4)) return;
  const bool is_empty = product(test.sizes) == 0;
  test.padding.mode = static_cast<ns::padding_mode>(is_empty ? 0 : choose.between(0, 2));
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const int64_t size = test.sizes[2 + static_cast<std::size_t>(axis)];
    const int64_t most = test.padding.mode == ns::padding_mode::reflect ? std::min<int64_t>(2, size - 1) : 2;
    test.padding.before[axis] = choose.between(0, most);
    test.padding.after[axis] = choose.between(0, most);
  }
}

/// After `choose_fusions`.
void choose_chain(norm_case& test, chooser& choose) {
  for (std::optional<placement>* map : {&test.scale_map, &test.shift_map}) {
    if (choose.one_in(3)) map->emplace();
  }
  test.scale_map_plus_one = choose.one_in(2);
  const bool group = test.kind == norm_kind::group;
  const bool is_empty = product(test.sizes) == 0;
  if (group && test.channels() > 1 && choose.one_in(3)) {
    test.join = choose.between(1, test.channels() - 1);
    if (test.join > 8 && !choose.one_in(4)) test.join -= test.join % 8;
    if (!choose.one_in(4)) test.x_parts.emplace();
    if (!choose.one_in(4)) test.dx_parts.emplace();
  }
  if (choose.one_in(3)) {
    test.y_type = choose.among({dtype::f16, dtype::bf16, dtype::f32, dtype::e4m3, dtype::e5m2});
    test.y_scale = choose.among({1.0F, 1.0F, 200.0F});
    test.y_device_scale = choose.among({1.0F, 0.75F});
    test.amax = !is_empty && choose.one_in(2);
    if (test.skip) test.sum.emplace();
  } else if (group && test.sizes.size() > 2 && !is_empty && choose.one_in(2)) {
    test.cached_frames = choose.between(0, 2);
    test.padding.before[0] += test.cached_frames;
    test.next_frames = choose.between(0, std::min<int64_t>(3, test.padding.before[0] + test.sizes[2]));
  }
}

template <class Place>
void place_chain(norm_case& test, chooser& choose, Place place) {
  if (test.cached_frames > 0) test.cache = place(test.sizes_with(2, test.cached_frames));
  if (test.next_frames > 0) test.next_cache = place(test.sizes_with(2, test.next_frames));
  for (std::optional<joined_parts>* parts : {&test.x_parts, &test.dx_parts}) {
    if (*parts) *parts = {place(test.sizes_with(1, test.join)), place(test.sizes_with(1, test.channels() - test.join))};
  }
  for (std::optional<placement>* map : {&test.scale_map, &test.shift_map}) {
    if (!*map) continue;
    placement chosen = place(test.sizes);
    if (choose.one_in(3))
      chosen.strides.at(static_cast<std::size_t>(choose.up_to(static_cast<int64_t>(test.sizes.size())) - 1)) = 0;
    *map = chosen;
  }
}

/// Last of all, since it has to fit the rest. Returns whether only the kernel by pixel can run the case.
bool choose_upsampling(norm_case& test, chooser& choose) {
  const bool is_by_pixel = test.kind == norm_kind::group && test.plane() == 1 && test.mode == statistics_mode::batch &&
                           test.channels() > test.groups && test.join == 0 && !test.plane_mean && test.wants_y &&
                           test.wants_dx;
  const bool is_last = test.sizes.size() > 2 && test.x.strides[1] == 1;
  const auto upsampled = [&] {
    shape repeat_log2(test.sizes.size());
    for (std::size_t axis = 2 + (is_by_pixel ? 0 : test.sample_axes); axis < test.sizes.size(); ++axis)
      repeat_log2[axis] = choose.among<int64_t>({0, 1, 1, 2, 4});
    return test.upsampled(repeat_log2,
                          [&](const shape& sizes) { return choose.placement_for(sizes, is_last ? 1 : 2); });
  };
  for (std::optional<placement>* input : {&test.skip, &test.dsum, &test.scale_map, &test.shift_map}) {
    if (*input && !choose.one_in(3)) *input = upsampled();
  }
  test.upsampled_residual = upsampled();
  if (!test.in_place && !test.x_parts && !test.relu_mask && choose.one_in(2)) test.x = upsampled();
  return is_by_pixel;
}

void choose_placements(norm_case& test, chooser& choose) {
  const auto family = static_cast<int>(choose.between(0, 6));
  const int64_t offset = choose.one_in(6) ? choose.between(1, 7) : 0;
  const shape padded = test.padded_sizes();
  const auto place = [&](const shape& sizes) {
    placement chosen = choose.placement_for(sizes, choose.one_in(25) ? family + 1 : family);
    chosen.offset += offset;
    return chosen;
  };
  for (placement* tensor : {&test.x, &test.y, &test.dy, &test.dx, &test.residual})
    *tensor = place(tensor == &test.y || tensor == &test.dy ? padded : test.sizes);
  for (std::optional<placement>* tensor : {&test.skip, &test.sum, &test.dy2, &test.dsum}) {
    if (*tensor) *tensor = place(tensor == &test.dy2 ? padded : test.sizes);
  }
  if (test.skip && choose.one_in(4)) {
    test.skip = placement{shape(test.sizes.size(), 0)};
    test.skip->strides[0] = choose.one_in(2) ? test.channels() : 0;
    test.skip->strides[1] = 1;
  }
  place_chain(test, choose, place);
  test.in_place = choose.one_in(4) && padded == test.sizes && test.join == 0 && !test.y_type;
  if (test.in_place || !choose.one_in(10)) return;
  // A dy that is broadcast from some axis on, or along that axis alone.
  const auto first =
      test.dy.strides.begin() + choose.between(0, std::min<int64_t>(2, static_cast<int64_t>(test.sizes.size()) - 1));
  std::fill(first, choose.one_in(3) ? first + 1 : test.dy.strides.end(), 0);
}

void choose_arguments(norm_case& test, chooser& choose) {
  const bool group = test.kind == norm_kind::group;
  for (bool* usual : {&test.gamma, &test.beta, &test.wants_statistics, &test.wants_running, &test.wants_dgamma,
                      &test.wants_dbeta, &test.wants_dresidual}) {
    *usual = !choose.one_in(5);
  }
  test.wants_y = !choose.one_in(15);
  test.wants_dx = !choose.one_in(10);
  for (bool* extra : {&test.bias, &test.scale, &test.shift}) *extra = group && choose.one_in(4);
  test.float_parameters = choose.one_in(2);
  test.accumulate = choose.one_in(4);
  test.gradient_scale = choose.among({1.0, 1.0, -0.5});
  test.momentum = choose.among({0.1, 0.1, 0.7, 1.0});
  test.epsilon = choose.among({1e-5, 1e-5, 1e-3});
  if (group && choose.one_in(5)) test.variance = ns::variance_kind::unbiased;
  if (choose.one_in(3)) test.running_variance = ns::variance_kind::population;
  if (choose.one_in(5)) test.mode = group && choose.one_in(2) ? statistics_mode::moving : statistics_mode::running;
  if (choose.one_in(3))
    test.residual_mode = choose.one_in(3) ? ns::residual_mode::after_activation : ns::residual_mode::before_activation;
  test.relu_mask = test.activation == activation::relu && test.element != dtype::bf16 && choose.one_in(2);
}

/// The moments need kernels without an activation, which the tests build for two element types.
void choose_parts(norm_case& test, chooser& choose) {
  const bool built = test.element == dtype::f16 || test.element == dtype::f32;
  const auto axis = static_cast<std::size_t>(test.split_axis());
  const bool is_inference = test.kind == norm_kind::batch && test.mode == statistics_mode::running;
  if (!built || is_inference || axis == test.sizes.size() || !choose.one_in(4)) return;
  int64_t left = test.sizes[axis];
  for (int64_t cuts = choose.between(0, 3); cuts > 0; --cuts) {
    test.parts.push_back(choose.between(0, left));
    left -= test.parts.back();
  }
  test.parts.push_back(left);
}

void choose_plan(norm_case& test, chooser& choose) {
  test.options.schedule = choose.among({ns::schedule::automatic, ns::schedule::two_kernels, ns::schedule::block,
                                        ns::schedule::cluster, ns::schedule::grid});
  test.options.plan_variant = choose.one_in(4) ? 0 : static_cast<int>(choose.between(1, 100000));
}

} // namespace

std::string describe(const norm_case& test) {
  std::ostringstream text;
  text << (test.kind == norm_kind::group ? "group" : "batch") << " norm " << name_of(test.element) << ' '
       << harness::activation_names.at(static_cast<std::size_t>(test.activation)) << ' ' << to_text(test.sizes)
       << " groups=" << test.groups << " x.strides=" << to_text(test.x.strides)
       << " mode=" << static_cast<int>(test.mode) << " residual=" << static_cast<int>(test.residual_mode)
       << " mask=" << test.relu_mask << " parts=" << to_text(test.parts) << " skip=" << test.skip.has_value()
       << " sum=" << test.sum.has_value() << " dy2=" << test.dy2.has_value() << " dsum=" << test.dsum.has_value()
       << " padded=" << to_text(test.padded_sizes()) << " sample_axes=" << test.sample_axes
       << " subtract_mean=" << test.subtract_mean << " epsilon_mode=" << static_cast<int>(test.epsilon_mode)
       << " matrices=" << test.bias << test.scale << test.shift << " shared_rows=" << test.shared_rows
       << " frames=" << test.cached_frames << ',' << test.next_frames << " maps=" << test.scale_map.has_value()
       << test.shift_map.has_value() << " join=" << test.join << ',' << test.x_parts.has_value()
       << test.dx_parts.has_value() << " y=" << name_of(test.y_type.value_or(test.element))
       << " dy=" << name_of(test.dy_type.value_or(test.element)) << " plane_mean=" << test.plane_mean
       << " upsampled=" << test.upsampled_residual.has_value() << " route=" << static_cast<int>(test.route)
       << " seed=" << test.seed;
  return text.str();
}

norm_case random_norm_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = choose.one_in(2) ? norm_kind::group : norm_kind::batch;
  test.element = choose.among({dtype::f16, dtype::bf16, dtype::f32, dtype::f64});
  test.activation = choose.one_in(4) ? activation::relu : static_cast<activation>(choose.between(0, 9));
  if (test.element == dtype::f16 && choose.one_in(3)) test.activation = activation::silu; // It has its own kernels.
  choose_sizes(test, choose, max_elements);
  choose_placements(test, choose);
  choose_arguments(test, choose);
  choose_parts(test, choose);
  choose_plan(test, choose);
  return test;
}

norm_case random_fused_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = choose.one_in(5) ? norm_kind::batch : norm_kind::group;
  // The pairs that the tests build with the tag.
  std::tie(test.element, test.activation) =
      choose.among<std::pair<dtype, activation>>({{dtype::f32, static_cast<activation>(choose.between(0, 9))},
                                                  {dtype::f32, activation::silu},
                                                  {dtype::f16, activation::identity},
                                                  {dtype::f16, activation::relu},
                                                  {dtype::bf16, activation::leaky_relu},
                                                  {dtype::f64, activation::relu}});
  choose_sizes(test, choose, max_elements);
  choose_fusions(test, choose);
  choose_placements(test, choose);
  choose_arguments(test, choose);
  test.shared_rows = choose.one_in(2);
  test.wants_dx |= test.dsum.has_value();
  const bool chooses_at_run_time = test.element == dtype::f32; // So it has neither a mask nor moments.
  test.relu_mask &= !chooses_at_run_time && !test.is_summed() && test.sample_axes == 0;
  // Longer than some vectors and shorter than others.
  if (test.epsilon_mode == ns::epsilon_mode::least_length) test.epsilon = choose.among({1e-3, 5.0, 20.0});
  if (!test.subtract_mean || test.epsilon_mode == ns::epsilon_mode::least_length) {
    test.mode = statistics_mode::batch;
  } else if (!chooses_at_run_time && test.padded_sizes() == test.sizes) {
    choose_parts(test, choose);
  }
  if (choose.one_in(2)) choose_plan(test, choose);
  return test;
}

norm_case random_chained_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = choose.one_in(5) ? norm_kind::batch : norm_kind::group;
  // The pairs that the tests build with every stage.
  test.element = choose.among({dtype::f16, dtype::f32});
  test.activation = test.element == dtype::f16 ? activation::silu : activation::relu;
  choose_sizes(test, choose, max_elements);
  if (choose.one_in(2)) choose_fusions(test, choose);
  choose_chain(test, choose);
  test.route = harness::route::every_stage;
  choose_placements(test, choose);
  choose_arguments(test, choose);
  test.wants_dx |= test.dsum || test.dx_parts;
  test.wants_y |= test.next_frames > 0 || test.y_type;
  test.relu_mask &= !test.is_summed() && test.sample_axes == 0 && !test.x_parts;
  if (!test.subtract_mean || test.epsilon_mode == ns::epsilon_mode::least_length) test.mode = statistics_mode::batch;

  const bool has_elements = product(test.sizes) > 0;
  if (test.kind == norm_kind::group && choose.one_in(6)) test.mode = statistics_mode::none;
  test.plane_mean = has_elements && test.split_axis() < static_cast<int>(test.sizes.size()) && test.sizes.size() > 2 &&
                    choose.one_in(4);
  test.wants_y |= test.plane_mean;
  test.wants_statistics |= test.plane_mean;
  if (test.element == dtype::f32 && !test.dy2 && !test.in_place && test.backward_padding() == ns::padding_mode::zeros &&
      choose.one_in(3))
    test.dy_type = choose.among({dtype::f16, dtype::bf16});
  const bool needs_pixel_kernel = has_elements && choose.one_in(3) && choose_upsampling(test, choose);
  if (!needs_pixel_kernel && choose.one_in(2)) choose_plan(test, choose);
  return test;
}

norm_case random_mixed_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = choose.one_in(2) ? norm_kind::group : norm_kind::batch;
  test.element = choose.among({dtype::f16, dtype::bf16, dtype::f32, dtype::f64});
  test.activation = choose.one_in(2) ? activation::relu : activation::silu;
  choose_sizes(test, choose, max_elements);
  const auto pack = static_cast<int64_t>(16 / harness::size_of(test.element));
  if (test.sizes.size() == 2) test.sizes = {1, test.sizes[1], test.sizes[0]};
  test.sizes[1] = std::lcm(test.sizes[1], pack);
  test.sizes.back() += (pack - test.sizes.back() % pack) % pack;

  const auto place = [&](bool last) {
    shape padding(test.sizes.size(), 0);
    for (std::size_t axis = 1; axis < padding.size(); ++axis) padding[axis] = choose.one_in(8) ? pack : 0;
    return last ? channels_last(test.sizes, padding) : channels_first(test.sizes, padding);
  };
  const bool is_last = choose.one_in(2);
  test.x = place(is_last);
  test.y = place(!is_last);
  for (placement* tensor : {&test.dy, &test.dx, &test.residual}) *tensor = place(choose.one_in(2));
  test.in_place = choose.one_in(8);
  choose_arguments(test, choose);
  if (choose.one_in(10)) {
    test.element = dtype::f32, test.activation = activation::relu, test.route = harness::route::every_stage;
    test.scale_map = test.shift_map = test.residual;
    test.plane_mean = test.wants_y && test.wants_statistics && product(test.sizes) > 0 && choose.one_in(2);
  } else if (test.element == dtype::f16 && test.activation == activation::silu && choose.one_in(2)) {
    test.route = harness::route::own_stage;
    test.residual_mode = ns::residual_mode::before_activation;
  } else {
    choose_parts(test, choose);
  }
  choose_plan(test, choose);
  return test;
}

norm_case random_short_row_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  norm_case test;
  test.seed = seed;
  test.kind = norm_kind::batch;
  test.element = choose.among({dtype::f16, dtype::f32, dtype::f64});
  // Without the mask, pixels are joined only from 40 KB a channel.
  const bool has_mask = !choose.one_in(4);
  test.activation = has_mask ? activation::relu : activation::silu;
  const int64_t samples = choose.between(1, 5) | 1;
  const int64_t channels = choose.between(2, has_mask ? 31 : 5) | 1;
  const auto least_pixels = static_cast<int64_t>((40 << 10) / harness::size_of(test.element));
  const int64_t pixels = choose.up_to(max_elements / samples / channels) + (has_mask ? 0 : least_pixels);
  test.sizes = {samples, channels, pixels | 1};
  test.place_all(channels_last(test.sizes));
  test.in_place = choose.one_in(4);
  choose_arguments(test, choose);
  test.relu_mask = has_mask;
  if (has_mask) test.residual_mode = ns::residual_mode::before_activation;
  choose_parts(test, choose);
  choose_plan(test, choose);
  return test;
}

} // namespace support
