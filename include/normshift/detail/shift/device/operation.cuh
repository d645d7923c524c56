// What the shift kernels have in common: asking the pattern, and applying the activation to what was moved.
#pragma once

#include "../../../activations.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_DEVICE bool is_index(int index, int size) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(size);
}

/// With `Differentiates`, moved values are multiplied by the activation's derivative at x. Otherwise they go through
/// it.
template <class T, class Pattern, class Activation, bool Differentiates>
struct shift_operation {
  using element = T;
  using real = statistic_t<T>;
  /// Then bits are moved as they are, the payload of a NaN included.
  static constexpr bool only_moves = std::is_same_v<Activation, identity>;

  shift_geometry geometry;
  Pattern pattern;
  Activation activation;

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

  NORMSHIFT_DEVICE real activate(real moved, [[maybe_unused]] real x) const {
    if constexpr (Differentiates) {
      return gradient_through(activation, x, moved);
    } else {
      return static_cast<real>(activation.value(moved));
    }
  }

  /// `x_index` counts elements, and is used only in backward.
  NORMSHIFT_DEVICE T finish(const T& moved, [[maybe_unused]] int64_t x_index) const {
    if constexpr (only_moves) {
      return moved;
    } else {
      const real x = Differentiates ? widen(reinterpret_cast<const T*>(geometry.x.base)[x_index]) : 0;
      return narrow<T>(activate(widen(moved), x));
    }
  }

  /// `moved` is already 0 on the border, and `kept` is all ones elsewhere.
  NORMSHIFT_DEVICE void store(uint64_t target_bytes, [[maybe_unused]] uint64_t x_bytes, pack_bits moved,
                              [[maybe_unused]] const pack_bits& kept) const {
    if constexpr (!only_moves) {
      pack_values<T> values = widen_pack<T>(moved);
      const pack_values<T> x = Differentiates ? widen_pack<T>(load_pack(geometry.x.base + x_bytes)) : values;
      unrolled<pack_elements<T>>([&](int i) { values[i] = activate(values[i], x[i]); });
      moved = narrow_pack<T>(values);
      unrolled<4>([&](int word) { moved.words[word] &= kept.words[word]; });
    }
    store_pack(geometry.target.base + target_bytes, moved, make_cache_policy(false));
  }
};

template <class Operation, class Plan>
struct shift_kernel_arguments {
  Plan plan;
  Operation operation;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
