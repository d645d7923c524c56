// Which patches a thread has, and how it moves them.
#pragma once

#include "../storage/step.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class T>
inline constexpr int side_of = patch_side(sizeof(T));

template <class T>
using patch_row = registers<statistic_t<T>, side_of<T>>;

/// By pixel, and then by channel.
template <class T>
using patch_values = registers<patch_row<T>, side_of<T>>;

/// Calls `body(pixel, channel)` for each element of a patch.
template <class T, class Body>
NORMSHIFT_DEVICE void for_each_in_patch(Body body) {
  unrolled<side_of<T>>([&](int pixel) { unrolled<side_of<T>>([&](int channel) { body(pixel, channel); }); });
}

/// A thread's place in its block, and the block's in the launch.
struct pixel_role {
  int patch, member;
  int neighbour; ///< Whichever of those two differs between neighbouring threads.
  int group, split;
  bool is_idle; ///< It only fills up a warp.

  NORMSHIFT_DEVICE explicit pixel_role(const pixel_tiling& tiling) {
    const auto [slow, fast] = divide(thread_index(), tiling.neighbours);
    const auto [own_split, own_group] = divide(block_index(), tiling.groups);
    patch = tiling.members_first ? slow : fast;
    member = tiling.members_first ? fast : slow;
    neighbour = fast;
    group = own_group;
    split = own_split;
    is_idle = patch >= tiling.patches || member >= tiling.members;
  }
};

/// How much of a patch exists.
struct patch_extent {
  int pixels, channels;
};

/// One operand's patch, in lines. Widening them, which would stall the thread, is left until they are needed.
template <class T>
class patch_lines {
public:
  static constexpr int side = side_of<T>;

  /// What does not exist is 0.
  NORMSHIFT_DEVICE patch_lines(const patch_operand& layout, const char* source, patch_extent extent) : layout_(layout) {
    if (moves_vectors(extent)) {
      unrolled<side>([&](int i) { lines_[i] = *reinterpret_cast<const line*>(source + i * layout.line_stride); });
      return;
    }
    for_each_element(extent, [&](int i, int j, bool exists, int64_t offset) {
      set(lines_[i], j, exists ? *reinterpret_cast<const element_bits<T>*>(source + offset) : 0);
    });
  }

  NORMSHIFT_DEVICE patch_lines(const patch_operand& layout, const patch_values<T>& values) : layout_(layout) {
    if (layout.along_pixels) {
      unrolled<side>([&](int i) { lines_[i] = narrow_line([&](int j) { return values[j][i]; }); });
    } else {
      unrolled<side>([&](int i) { lines_[i] = narrow_line([&](int j) { return values[i][j]; }); });
    }
  }

  NORMSHIFT_DEVICE patch_values<T> get() const {
    patch_values<T> values;
    if (layout_.along_pixels) {
      for_each_in_patch<T>([&](int pixel, int channel) { values[pixel][channel] = value_at(channel, pixel); });
    } else {
      for_each_in_patch<T>([&](int pixel, int channel) { values[pixel][channel] = value_at(pixel, channel); });
    }
    return values;
  }

  NORMSHIFT_DEVICE void store(char* target, patch_extent extent) const {
    if (moves_vectors(extent)) {
      unrolled<side>([&](int i) { *reinterpret_cast<line*>(target + i * layout_.line_stride) = lines_[i]; });
      return;
    }
    for_each_element(extent, [&](int i, int j, bool exists, int64_t offset) {
      store_if(exists, reinterpret_cast<std::uintptr_t>(target) + offset, bits_at(i, j));
    });
  }

private:
  static constexpr bool has_pairs = sizeof(T) == 2;
  using word = std::conditional_t<has_pairs, uint32_t, element_bits<T>>;
  struct alignas(side * sizeof(T)) line {
    word words[has_pairs ? side / 2 : side];
  };

  NORMSHIFT_DEVICE bool moves_vectors(patch_extent extent) const {
    return layout_.has_vectors && extent.pixels + extent.channels == 2 * side;
  }

  /// Calls `body(line, index_in_line, exists, offset)`.
  template <class Body>
  NORMSHIFT_DEVICE void for_each_element(patch_extent extent, Body body) const {
    const patch_operand& layout = rarely_read(layout_);
    const int lines = layout.along_pixels ? extent.channels : extent.pixels;
    const int length = layout.along_pixels ? extent.pixels : extent.channels;
    for_each_in_patch<T>(
        [&](int i, int j) { body(i, j, i < lines && j < length, i * layout.line_stride + j * layout.spacing); });
  }

  NORMSHIFT_DEVICE static void set(line& target, int j, word bits) {
    if constexpr (has_pairs) {
      target.words[j / 2] = j % 2 == 0 ? bits : target.words[j / 2] + (bits << 16);
    } else {
      target.words[j] = bits;
    }
  }

  NORMSHIFT_DEVICE element_bits<T> bits_at(int i, int j) const {
    return static_cast<element_bits<T>>(has_pairs ? lines_[i].words[j / 2] >> (j % 2 * 16) : lines_[i].words[j]);
  }

  NORMSHIFT_DEVICE statistic_t<T> value_at(int i, int j) const {
    if constexpr (has_pairs) {
      return widen_half<T>(lines_[i].words[j / 2], j % 2 == 1);
    } else {
      return bit_cast<T>(lines_[i].words[j]);
    }
  }

  template <class ValueAt>
  NORMSHIFT_DEVICE static line narrow_line(ValueAt value) {
    line narrowed;
    if constexpr (has_pairs) {
      unrolled<side / 2>([&](int j) { narrowed.words[j] = narrow_pair<T>(value(2 * j), value(2 * j + 1)); });
    } else {
      unrolled<side>([&](int j) { narrowed.words[j] = bit_cast<word>(value(j)); });
    }
    return narrowed;
  }

  const patch_operand& layout_;
  registers<line, side> lines_;
};

/// A member's way through the channels of some pixels. Nothing is kept between two walks: the second finds its patches
/// in L1 or L2.
template <class T>
class pixel_walk {
public:
  static constexpr int side = side_of<T>;

  class step {
  public:
    NORMSHIFT_DEVICE patch_lines<T> load(operand which) const { return {layout(which), addresses_[which], extent}; }
    NORMSHIFT_DEVICE void store(operand which, const patch_values<T>& values) const {
      patch_lines<T>(layout(which), values).store(addresses_[which], extent);
    }

    int channel = 0; ///< The first, within the group.
    patch_extent extent = {};

  private:
    friend pixel_walk;
    NORMSHIFT_DEVICE explicit step(const pixel_parameters& parameters) : parameters_(parameters) {}
    NORMSHIFT_DEVICE const patch_operand& layout(operand which) const { return parameters_.operands[which]; }

    const pixel_parameters& parameters_;
    registers<char*, operand_count> addresses_ = {};
  };

  NORMSHIFT_DEVICE pixel_walk(const pixel_parameters& parameters, const launch_features& features,
                              const pixel_role& role, int first_patch)
      : parameters_(parameters), features_(features), role_(role) {
    const pixel_tiling& tiling = parameters.tiling;
    const int patch = first_patch + role.patch;
    const auto [line, in_line] = divide(patch, tiling.sizes[0]);
    pixels = role.is_idle || patch >= tiling.all_patches ? 0 : smaller(+side, tiling.line_pixels - in_line * side);
    in_line_ = in_line;
    line_ = line;
  }

  /// Where this pixel's mean is, in the caller's arrays.
  NORMSHIFT_DEVICE int64_t statistic(int pixel) const {
    const pixel_tiling& tiling = parameters_.tiling;
    return (int64_t{line_} * tiling.line_pixels + (in_line_ * side + pixel)) * tiling.groups.value + role_.group;
  }

  /// Calls `visit(step)` for each, with those of `Operands` that the call has.
  template <feature_set Operands, class Visit>
  NORMSHIFT_DEVICE void for_each_step(Visit visit) const {
    const pixel_tiling& tiling = parameters_.tiling;
    if (pixels == 0) return;
    step own(parameters_);
    for_each_operand<Operands>([&](operand which) {
      if (features_.has(which)) own.addresses_[which] = start_of(parameters_.operands[which]);
    });
    NORMSHIFT_NO_UNROLL
    for (own.channel = role_.member * side; own.channel < tiling.channels; own.channel += tiling.members * side) {
      own.extent = {pixels, smaller(+side, tiling.channels - own.channel)};
      visit(own);
      for_each_operand<Operands>([&](operand which) { own.addresses_[which] += own.layout(which).step_stride; });
    }
  }

  /// Asks L2 for all of the walk. Neighbouring threads share sectors, so each asks for one line of a patch.
  template <feature_set Operands>
  NORMSHIFT_DEVICE void prefetch() const {
    const int line = role_.neighbour & (side - 1);
    for_each_step<Operands>([&](const step& own) {
      if (line >= smaller(own.extent.pixels, own.extent.channels)) return;
      for_each_operand<Operands>([&](operand which) {
        if (features_.has(which)) detail::prefetch(own.addresses_[which] + line * own.layout(which).line_stride);
      });
    });
  }

  int pixels; ///< Of the thread's patch.

private:
  NORMSHIFT_DEVICE char* start_of(const patch_operand& layout) const {
    const pixel_tiling& tiling = parameters_.tiling;
    const auto channel = static_cast<uint32_t>(role_.group * tiling.channels + role_.member * side);
    char* const start =
        layout.base + channel * layout.channel_stride + static_cast<uint32_t>(in_line_) * layout.strides[0];
    const auto line = static_cast<uint32_t>(line_);
    if (tiling.axes <= 2) return start + line * layout.strides[1];
    const auto [plane, row] = divide(line, tiling.sizes[1]);
    const auto [clip, frame] = divide(plane, tiling.sizes[2]);
    return start + row * layout.strides[1] + frame * layout.strides[2] + clip * layout.strides[3];
  }

  const pixel_parameters& parameters_;
  const launch_features& features_;
  const pixel_role& role_;
  int in_line_, line_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
