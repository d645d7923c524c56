// Everything that a test can choose about a norm, forward and backward.
#pragma once

#include "device_tensor.hpp"

#include <functional>
#include <optional>
#include <string>

namespace support {

using harness::activation;

enum class norm_kind { group, batch };

enum class statistics_mode {
  batch,   ///< Normalise with this batch's statistics.
  moving,  ///< Group norm only: update the running statistics, then normalise with them.
  running, ///< Normalise with the running statistics as they are.
  none,    ///< Group norm only: do not normalise.
};

/// Gives the element with this index in the order N, C, spatial, from that and a standard normal sample.
using generator = std::function<double(int64_t index, double normal)>;

/// x or dx in two parts along the channels.
struct joined_parts {
  placement first, second;
};

struct norm_case {
  norm_kind kind = norm_kind::group;
  shape sizes;
  int64_t groups = 1;
  dtype element = dtype::f32;
  bool float_parameters = false;
  harness::activation activation = activation::identity;
  statistics_mode mode = statistics_mode::batch;
  double epsilon = 1e-5;
  double momentum = 0.1;
  ns::variance_kind variance = ns::variance_kind::population;       ///< Group norm's.
  ns::variance_kind running_variance = ns::variance_kind::unbiased; ///< Batch norm's.
  ns::options options;

  placement x, y, dy, dx, residual; ///< dresidual is placed as the residual is.
  bool in_place = false;            ///< dx replaces dy. The sum replaces x if it is wanted, and otherwise y does.

  bool gamma = true, beta = true;
  bool bias = false, scale = false, shift = false;
  ns::residual_mode residual_mode = ns::residual_mode::none;
  bool relu_mask = false;

  bool wants_y = true, wants_statistics = true, wants_running = true;
  bool wants_dx = true, wants_dgamma = true, wants_dbeta = true, wants_dresidual = true;
  bool accumulate = false;
  double gradient_scale = 1;

  // The fusions. A tensor is there if it has a placement.
  std::optional<placement> skip, sum, dy2, dsum;
  ns::padding padding;
  int64_t cached_frames = 0, next_frames = 0;
  placement cache, next_cache;
  std::optional<placement> scale_map, shift_map; ///< Their gradients are placed as the residual is.
  bool scale_map_plus_one = false;
  int64_t join = 0; ///< The channels of the first parts.
  std::optional<joined_parts> x_parts, dx_parts;
  std::optional<dtype> y_type;
  float y_scale = 1, y_device_scale = 1; ///< The second is given unless it is 1.
  bool amax = false;
  std::optional<dtype> dy_type;
  std::optional<placement> upsampled_residual;
  bool plane_mean = false;
  int sample_axes = 0;
  bool subtract_mean = true;
  ns::epsilon_mode epsilon_mode = ns::epsilon_mode::added_to_variance;
  bool shared_rows = false; ///< The bias, the scale and the shift have one row for all samples, and no gradients.
  harness::route route = harness::route::usual;
  harness::compiling compiling = harness::default_compiling();

  /// If not empty, the split phases run on parts of these lengths along `split_axis`.
  shape parts;

  std::uint64_t seed = 1;
  generator make_x = [](int64_t, double normal) { return 3 * normal + 0.5; };
  generator make_dy = [](int64_t, double normal) { return normal; };
  generator make_gamma = [](int64_t index, double normal) { return index % 5 == 3 ? 0 : 1 + normal / 2; };
  generator make_beta = [](int64_t, double normal) { return normal / 2; };

  [[nodiscard]] int64_t samples() const {
    return sizes[0] * product(shape(sizes.begin() + 2, sizes.begin() + 2 + sample_axes));
  }
  [[nodiscard]] int64_t channels() const { return sizes[1]; }
  [[nodiscard]] int64_t plane() const { return product(shape(sizes.begin() + 2 + sample_axes, sizes.end())); }
  [[nodiscard]] int split_axis() const { return kind == norm_kind::group ? 2 + sample_axes : 0; }
  [[nodiscard]] bool is_summed() const { return skip || sum; }
  /// Those of y and dy.
  [[nodiscard]] shape padded_sizes() const {
    shape padded = sizes;
    for (std::size_t axis = 2; axis < sizes.size(); ++axis)
      padded[axis] += padding.before[axis - 2] + padding.after[axis - 2];
    return padded;
  }
  [[nodiscard]] shape sizes_with(std::size_t axis, int64_t size) const {
    shape changed = sizes;
    changed.at(axis) = size;
    return changed;
  }
  /// A border that repeats pixels is folded into one dx. Without that, backward takes the same widths as zeros.
  [[nodiscard]] ns::padding_mode backward_padding() const {
    return wants_dx && !dx_parts && parts.empty() && padded_sizes() != sizes ? padding.mode : ns::padding_mode::zeros;
  }
  [[nodiscard]] int64_t domains() const {
    return kind == norm_kind::batch || channels() == 0 ? channels() : samples() * groups;
  }
  [[nodiscard]] bool has_running() const {
    return mode == statistics_mode::moving || mode == statistics_mode::running ||
           (kind == norm_kind::batch && wants_running);
  }

  /// Gamma 1 and beta 0, with these values of x, repeated as often as it takes.
  norm_case& with_x(const values& pattern) {
    gamma = beta = false;
    make_x = [pattern](int64_t index, double) { return pattern[static_cast<std::size_t>(index) % pattern.size()]; };
    return *this;
  }

  /// Where an input lies that is upsampled like this. `place(sizes)` places what it has in memory.
  template <class Place>
  [[nodiscard]] placement upsampled(const shape& repeat_log2, Place place) const {
    shape stored = sizes;
    for (std::size_t axis = 2; axis < sizes.size(); ++axis) stored[axis] = ((sizes[axis] - 1) >> repeat_log2[axis]) + 1;
    placement chosen = place(stored);
    chosen.repeat_log2 = repeat_log2;
    return chosen;
  }

  norm_case& place_all(const placement& place) {
    x = y = dy = dx = residual = place;
    return *this;
  }
};

inline norm_case group_norm_case(const shape& sizes, int64_t groups, dtype element = dtype::f32) {
  norm_case test;
  test.sizes = sizes;
  test.groups = groups;
  test.element = element;
  return test;
}

inline norm_case batch_norm_case(const shape& sizes, dtype element = dtype::f32) {
  norm_case test = group_norm_case(sizes, 1, element);
  test.kind = norm_kind::batch;
  return test;
}

std::string describe(const norm_case& test);

/// A case with up to about `max_elements`. The same seed always gives the same one.
norm_case random_norm_case(std::uint64_t seed, int64_t max_elements);
/// The same with the fusions.
norm_case random_fused_case(std::uint64_t seed, int64_t max_elements);
/// The same with every other stage too.
norm_case random_chained_case(std::uint64_t seed, int64_t max_elements);
/// One in whole packs, where each tensor has either layout.
norm_case random_mixed_case(std::uint64_t seed, int64_t max_elements);
/// A channels-last batch norm whose joined pixels end inside a pack.
norm_case random_short_row_case(std::uint64_t seed, int64_t max_elements);

} // namespace support
