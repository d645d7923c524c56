// What the shift kernels have in common: asking the pattern, and applying the activation to what was moved.
#pragma once

#include "../../../activations.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_DEVICE bool is_index(int index, int size) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(size);
}

template <class Pattern, class Activation>
struct shift_functions {
  Pattern pattern;
  Activation activation;
};

template <class T, class Pattern, class Activation, shift_work Work>
struct shift_operation {
  using element = T;
  using functions = shift_functions<Pattern, Activation>;
  using real = statistic_t<T>;
  /// Then bits are moved as they are, the payload of a NaN included.
  static constexpr bool only_moves = std::is_same_v<Activation, identity> && Work != shift_work::normalises;
  static constexpr bool differentiates = Work == shift_work::differentiates;
  static constexpr bool normalises = Work == shift_work::normalises;

  const shift_geometry& geometry;
  const Pattern& pattern;
  const Activation& activation;

  /// The pass that found a norm's statistics has left the end of x in L2.
  NORMSHIFT_DEVICE static int block_number() { return normalises ? grid_blocks() - 1 - block_index() : block_index(); }

  /// By depth, height and width, in this call's direction, and no larger than each axis.
  NORMSHIFT_DEVICE registers<int64_t, max_spatial_axes> offsets(int64_t channel) const {
    const int axes = geometry.spatial_axes;
    const shift_offset given = pattern(channel, shift_domain{geometry.sizes[channel_axis], axes});
    registers<int64_t, max_spatial_axes> offset = {{0, 0, given.along[0]}};
    if (axes == 2) offset = {{0, given.along[0], given.along[1]}};
    if (axes == 3) offset = {{given.along[0], given.along[1], given.along[2]}};
    unrolled<max_spatial_axes>([&](int axis) {
      const int64_t size = geometry.sizes[depth_axis + axis];
      offset[axis] = clamped(offset[axis], -size, size) * geometry.direction;
    });
    return offset;
  }

  NORMSHIFT_DEVICE channel_norm<real> norm_of([[maybe_unused]] int64_t sample, [[maybe_unused]] int64_t channel) const {
    if constexpr (normalises) {
      const shift_norm& norm = geometry.norm;
      const auto parameter = [&](const void* array, real otherwise) -> real {
        if (array == nullptr) return otherwise;
        return norm.float_parameters ? static_cast<const float*>(array)[channel]
                                     : widen(static_cast<const T*>(array)[channel]);
      };
      const int64_t index = norm.sample_statistics == 0
                                ? channel
                                : sample * norm.sample_statistics + quotient(channel, norm.group_channels);
      const real spread = static_cast<const real*>(norm.spread)[index];
      const real rstd = norm.has_variance ? inverse_root(spread + static_cast<real>(norm.epsilon)) : spread;
      return {static_cast<const real*>(norm.mean)[index], multiply(parameter(norm.gamma, 1), rstd),
              parameter(norm.beta, 0)};
    } else {
      return {};
    }
  }

  NORMSHIFT_DEVICE real activate(real moved, [[maybe_unused]] real x,
                                 [[maybe_unused]] const channel_norm<real>& norm) const {
    if constexpr (differentiates) {
      return gradient_through(activation, x, moved);
    } else {
      return static_cast<real>(
          activation.value(normalises ? multiply_add(moved - norm.centre, norm.scale, norm.shift) : moved));
    }
  }

  /// `x_index` counts elements, and is used only in backward.
  NORMSHIFT_DEVICE T finish(const T& moved, [[maybe_unused]] int64_t x_index,
                            [[maybe_unused]] const channel_norm<real>& norm) const {
    if constexpr (only_moves) {
      return moved;
    } else {
      const real x = differentiates ? widen(reinterpret_cast<const T*>(geometry.x.base)[x_index]) : 0;
      return narrow<T>(activate(widen(moved), x, norm));
    }
  }

  /// `norm_at(i)` is that of each element. `moved` is already 0 on the border, and `kept` is all ones elsewhere.
  template <class Norm>
  NORMSHIFT_DEVICE pack_bits finish(pack_bits moved, [[maybe_unused]] const pack_bits& kept,
                                    [[maybe_unused]] uint64_t x_bytes, [[maybe_unused]] Norm norm_at) const {
    if constexpr (!only_moves) {
      pack_values<T> values = widen_pack<T>(moved);
      const pack_values<T> x = differentiates ? widen_pack<T>(load_pack(geometry.x.base + x_bytes)) : values;
      unrolled<pack_elements<T>>([&](int i) { values[i] = activate(values[i], x[i], norm_at(i)); });
      moved = narrow_pack<T>(values);
      unrolled<4>([&](int word) { moved.words[word] &= kept.words[word]; });
    }
    return moved;
  }

  NORMSHIFT_DEVICE void store(uint64_t target_bytes, const pack_bits& pack) const {
    store_pack(geometry.target.base + target_bytes, pack, make_cache_policy(false));
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
