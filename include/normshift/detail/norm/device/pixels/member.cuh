// Which patches a thread holds, and where they are.
#pragma once

#include "patch.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A thread's place in its block, and the block's in the launch.
struct pixel_role {
  int patch, member;
  int neighbour; ///< Whichever of those two differs between neighbouring threads.
  int group, split;
  bool is_idle; ///< It only fills up a warp.

  NORMSHIFT_DEVICE explicit pixel_role(const pixel_tiling& tiling) {
    const auto [slow, fast] = divide(thread_index(), tiling.neighbours);
    const auto [own_split, own_group] = divide(block_index(), tiling.groups);
    is_idle = thread_index() >= tiling.patches * tiling.members;
    patch = tiling.members_first ? (is_idle ? 0 : slow) : fast;
    member = tiling.members_first ? fast : (is_idle ? 0 : slow);
    neighbour = fast;
    group = own_group;
    split = own_split;
  }
};

/// Where a patch is among the pixels.
struct patch_place {
  int line, in_line;
  int pixels; ///< Those that exist.

  NORMSHIFT_DEVICE patch_place(const pixel_tiling& tiling, int patch, int side) {
    const division<int> at = divide(patch, tiling.sizes[0]);
    line = at.quotient;
    in_line = at.remainder;
    pixels = patch < tiling.all_patches ? smaller(side, tiling.line_pixels - in_line * side) : 0;
    first_pixel_ = line * tiling.line_pixels + in_line * side;
  }

  /// Where this pixel's mean is, in the caller's arrays.
  NORMSHIFT_DEVICE int64_t statistic(const pixel_tiling& tiling, int pixel, int group) const {
    return int64_t{first_pixel_ + pixel} * static_cast<int>(tiling.groups.value) + group;
  }

private:
  int first_pixel_;
};

/// One member's part of a few neighbouring pixels. What does not exist of it loads as 0.
template <class T, bool Backward>
class pixel_member {
public:
  using element = T;
  using real = statistic_t<T>;
  static constexpr int side = patch_side(sizeof(T));
  static constexpr int patches = held_patches(Backward, sizeof(T));
  static constexpr int channels = side * patches;
  using lines = registers<patch_lines<T>, patches>;
  using row = registers<real, channels>;
  using values = registers<row, side>; ///< By pixel, and then by channel.

  NORMSHIFT_DEVICE pixel_member(const pixel_parameters& parameters, const pixel_role& role, int first_patch)
      : place(parameters.tiling, role.is_idle ? parameters.tiling.all_patches : first_patch + role.patch, side),
        parameters_(parameters), role_(role) {}

  /// Calls `body(pixel, channel)` for each element.
  template <class Body>
  NORMSHIFT_DEVICE static void for_each(Body body) {
    unrolled<side>([&](int pixel) { unrolled<channels>([&](int channel) { body(pixel, channel); }); });
  }

  /// A bit for each of the member's channels that exists.
  NORMSHIFT_DEVICE uint32_t valid() const {
    int count = 0;
    unrolled<patches>([&](int patch) { count += smaller(larger(channels_from(patch), 0), +side); });
    return (1U << count) - 1;
  }

  NORMSHIFT_DEVICE bool is_whole() const { return place.pixels == side && channels_from(patches - 1) >= side; }

  /// Only starts the loads. `by_pixel` waits for them.
  NORMSHIFT_DEVICE lines load(operand which) const {
    const patch_operand& layout = parameters_.operands[which];
    lines loaded;
    for_each_patch(
        layout, [&](int patch, const char* source) { loaded[patch].load(layout, source); },
        [&](int patch, const char* source) {
          loaded[patch].gather(layout, source, place.pixels, channels_from(patch));
        });
    return loaded;
  }

  /// From an operand's own lines to those that each have one pixel, or back.
  NORMSHIFT_DEVICE lines by_pixel(operand which, lines own) const {
    if (parameters_.operands[which].along_pixels) unrolled<patches>([&](int patch) { own[patch].transpose(); });
    return own;
  }

  NORMSHIFT_DEVICE static real at(const lines& all, int pixel, int channel) {
    return all[channel / side].at(pixel, channel % side);
  }

  /// Of `value(pixel, channel)` for each element.
  template <class Value>
  NORMSHIFT_DEVICE static lines narrowed(Value value) {
    lines all;
    unrolled<patches>(
        [&](int patch) { all[patch].assign([&](int pixel, int i) { return value(pixel, patch * side + i); }); });
    return all;
  }

  NORMSHIFT_DEVICE void store(operand which, const lines& results) const {
    const patch_operand& layout = parameters_.operands[which];
    const lines own = by_pixel(which, results);
    for_each_patch(
        layout, [&](int patch, char* target) { own[patch].store(layout, target); },
        [&](int patch, char* target) { own[patch].scatter(layout, target, place.pixels, channels_from(patch)); });
  }

  /// Asks L2 for the patches. Neighbouring threads share sectors, so each asks for one line of each.
  NORMSHIFT_DEVICE void prefetch(operand which) const {
    const patch_operand& layout = parameters_.operands[which];
    const int i = role_.neighbour & (side - 1);
    const char* const start = start_of(layout) + i * layout.line_stride;
    unrolled<patches>([&](int patch) {
      if (i < smaller(place.pixels, channels_from(patch))) detail::prefetch(start + patch * layout.step_stride);
    });
  }

  patch_place place;

private:
  NORMSHIFT_DEVICE int first_channel() const { return role_.group * parameters_.tiling.channels + role_.member * side; }

  /// From the first of this patch to the group's last.
  NORMSHIFT_DEVICE int channels_from(int patch) const {
    return parameters_.tiling.channels - (role_.member + patch * parameters_.tiling.members) * side;
  }

  /// Calls `whole(patch, address)` or `singly(patch, address)` for each that exists.
  template <class Whole, class Singly>
  NORMSHIFT_DEVICE void for_each_patch(const patch_operand& layout, Whole whole, Singly singly) const {
    char* const start = start_of(layout);
    const auto visit = [&](auto body) {
      unrolled<patches>([&](int patch) {
        if (channels_from(patch) > 0) body(patch, start + patch * layout.step_stride);
      });
    };
    if (layout.has_vectors && place.pixels == side) {
      visit(whole);
    } else if (place.pixels > 0) {
      visit(singly);
    }
  }

  NORMSHIFT_DEVICE char* start_of(const patch_operand& layout) const {
    const pixel_tiling& tiling = parameters_.tiling;
    char* const start = layout.base + static_cast<uint32_t>(first_channel()) * layout.channel_stride +
                        static_cast<uint32_t>(place.in_line) * layout.strides[0];
    const auto own_line = static_cast<uint32_t>(place.line);
    if (tiling.axes <= 2) return start + own_line * layout.strides[1];
    const auto [plane, own_row] = divide(own_line, tiling.sizes[1]);
    const auto [clip, frame] = divide(plane, tiling.sizes[2]);
    return start + own_row * layout.strides[1] + frame * layout.strides[2] + clip * layout.strides[3];
  }

  const pixel_parameters& parameters_;
  const pixel_role& role_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
