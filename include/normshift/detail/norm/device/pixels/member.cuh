// Which patches a thread holds, and where they are.
#pragma once

#include "../mask.cuh"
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
template <class T, int Patches, bool MayRepeat>
class pixel_member {
public:
  using element = T;
  using real = statistic_t<T>;
  static constexpr int side = patch_side(sizeof(T));
  static constexpr int patches = Patches;
  static constexpr int channels = side * patches;
  using lines = registers<patch_lines<T>, patches>;
  using row = registers<real, channels>;
  using values = registers<real, side * channels>; ///< By pixel, and then by channel.

  NORMSHIFT_DEVICE pixel_member(const pixel_tiling& tiling, const pixel_role& role, int first_patch)
      : place(tiling, role.is_idle ? tiling.all_patches : first_patch + role.patch, side), tiling_(tiling),
        role_(role) {}

  /// Calls `body(index, pixel, channel)` for each element.
  template <class Body>
  NORMSHIFT_DEVICE static void for_each(Body body) {
    unrolled<side * channels>([&](int i) { body(i, i / channels, i % channels); });
  }

  NORMSHIFT_DEVICE static values in_each_pixel(const row& one) {
    return values::made_by([&](int i) { return one[i % channels]; });
  }

  /// A bit for each of the member's channels that exists.
  NORMSHIFT_DEVICE uint32_t valid() const {
    int count = 0;
    unrolled<patches>([&](int patch) { count += smaller(larger(channels_from(patch), 0), +side); });
    return (1U << count) - 1;
  }

  NORMSHIFT_DEVICE bool is_whole() const { return place.pixels == side && channels_from(patches - 1) >= side; }

  /// Only starts the loads. `by_pixel` waits for them.
  NORMSHIFT_DEVICE lines start_loading(const patch_operand& layout) const {
    lines loaded;
    for_each_patch(
        layout, [&](int patch, const char* source) { loaded[patch].template load<MayRepeat>(layout, source); },
        [&](int patch, const char* source) {
          loaded[patch].template gather<MayRepeat>(
              layout, source, place.pixels, channels_from(patch),
              [](const char* address) { return *reinterpret_cast<const element_bits<T>*>(address); });
        });
    return loaded;
  }

  /// A dy of 16 bits, as float.
  template <class Reader>
  NORMSHIFT_DEVICE lines load_narrow(const patch_operand& layout, const Reader& reader) const {
    registers<registers<uint64_t, side>, patches> vectors = {};
    lines loaded;
    for_each_patch(
        layout,
        [&](int patch, const char* source) {
          unrolled<side>([&](int i) { vectors[patch][i] = reader.load_narrow_pack(source + i * layout.line_stride); });
        },
        [&](int patch, const char* source) {
          loaded[patch].template gather<false>(layout, source, place.pixels, channels_from(patch), [&](const char* at) {
            return bit_cast<uint32_t>(reader.load_narrow(at, 0));
          });
        });
    if (!moves_vectors(layout)) return loaded;
    unrolled<patches>([&](int patch) {
      loaded[patch].assign([&](int line, int i) { return reader.widened_pack(vectors[patch][line])[i]; });
    });
    return loaded;
  }

  NORMSHIFT_DEVICE bool is_past(int join, int patch) const {
    return first_channel() + patch * tiling_.members * side >= join;
  }

  /// With only the patches on one side of a join.
  NORMSHIFT_DEVICE pixel_member on_side(int join, bool past) const {
    pixel_member part = *this;
    unrolled<patches>([&](int patch) { part.left_out_ |= is_past(join, patch) != past ? 1U << patch : 0; });
    return part;
  }

  /// From an operand's own lines to those that each have one pixel, or back.
  NORMSHIFT_DEVICE static lines by_pixel(const patch_operand& layout, lines own) {
    if (layout.along_pixels) unrolled<patches>([&](int patch) { own[patch].transpose(); });
    return own;
  }

  NORMSHIFT_DEVICE static values widened(const lines& all) {
    return values::made_by([&](int i) { return all[i % channels / side].at(i / channels, i % side); });
  }

  NORMSHIFT_DEVICE static lines narrow(const values& results) {
    lines all;
    unrolled<patches>([&](int patch) {
      all[patch].assign([&](int pixel, int i) { return results[pixel * channels + patch * side + i]; });
    });
    return all;
  }

  /// The whole warp must call.
  NORMSHIFT_DEVICE void store(const patch_operand& layout, const lines& results) const {
    const lines own = by_pixel(layout, results);
    for_each_patch(layout, [&](int patch, char* target) { own[patch].store(layout, target); }, [](int, char*) {});
    if (!layout.has_vectors || tiling_.line_pixels % side != 0) scatter(rarely_read(layout), own);
  }

  /// As result_writer.cuh has it.
  template <class Body>
  NORMSHIFT_DEVICE void for_each_line(const patch_operand& layout, const values& all, Body body) const {
    const auto start = reinterpret_cast<std::uintptr_t>(start_of(layout));
    unrolled<patches * side>([&](int number) {
      const int patch = number / side;
      const int line = number % side;
      const int own_channels = clamped(channels_from(patch), 0, +side);
      const int length = layout.along_pixels ? place.pixels : own_channels;
      if (line >= (layout.along_pixels ? own_channels : place.pixels)) return;
      body(start + patch * layout.step_stride + line * layout.line_stride, layout.spacing,
           layout.has_vectors && length == side, (1U << length) - 1, registers<real, side>::made_by([&](int i) {
             return layout.along_pixels ? all[i * channels + number] : all[line * channels + patch * side + i];
           }));
    });
  }

  /// Asks L2 for the patches. Neighbouring threads share sectors, so each asks for one line of each.
  template <class Address>
  NORMSHIFT_DEVICE void prefetch(const patch_operand& layout, Address address_of) const {
    const int i = role_.neighbour & (side - 1);
    const char* const start = start_of(layout) + offset_in_patch<MayRepeat>(layout, i);
    unrolled<patches>([&](int patch) {
      if (i < smaller(place.pixels, channels_from(patch)))
        detail::prefetch(address_of(start + patch * layout.step_stride));
    });
  }

  /// Calls `body(first, mask_of_line)` for the channels of each pixel of each patch. `first` is among `values`.
  template <class Body>
  NORMSHIFT_DEVICE void for_each_in_mask(std::uint8_t* const& mask, const patch_operand& x, Body body) const {
    const line_layout along_channels = {nullptr, x.channel_stride};
    const int64_t start = start_of(x) - x.base;
    NORMSHIFT_NO_UNROLL
    for (int line = 0; line < place.pixels * patches; ++line) {
      const int pixel = line / patches;
      const int patch = line % patches;
      const auto offset = static_cast<uint64_t>(start + pixel * (x.strides[0] / side) + patch * x.step_stride);
      body(line * side,
           line_mask<T>{mask, along_channels, offset, (1U << clamped(channels_from(patch), 0, +side)) - 1});
    }
  }

  patch_place place;

private:
  /// The lines that are no vectors go through shared memory, so that neighbouring lanes store neighbouring elements. L2
  /// takes as long over a part of a sector as over a whole one.
  NORMSHIFT_DEVICE void scatter(const patch_operand& layout, const lines& own) const {
    constexpr int line_bytes = side * sizeof(T);
    const int lane = thread_index() % warp_size;
    char* const staging = shared_memory() + tiling_.staging + (thread_index() - lane) * side * line_bytes;
    const int own_pixels = moves_vectors(layout) ? 0 : place.pixels;
    const auto own_start = reinterpret_cast<std::uintptr_t>(start_of(layout));
    const int i = lane % side;
    unrolled<patches>([&](int patch) {
      sync_warp();
      own[patch].stage(staging + lane * line_bytes);
      sync_warp();
      NORMSHIFT_NO_UNROLL
      for (int first = 0; first < warp_size; first += warp_size / side) {
        const int owner = first + lane / side;
        const int pixels = shuffle_from(own_pixels, owner);
        const int channels_left = shuffle_from(channels_from(patch), owner);
        const std::uintptr_t target = shuffle_from(own_start, owner) + patch * layout.step_stride + i * layout.spacing;
        const int count = layout.along_pixels ? (i < pixels ? channels_left : 0) : (i < channels_left ? pixels : 0);
        const auto* const elements = reinterpret_cast<const element_bits<T>*>(staging) + first * side + lane;
        unrolled<side>([&](int line) {
          store_if(line < count, target + line * layout.line_stride, elements[line * warp_size * side]);
        });
      }
    });
  }

  NORMSHIFT_DEVICE bool moves_vectors(const patch_operand& layout) const {
    return layout.has_vectors && place.pixels == side;
  }

  NORMSHIFT_DEVICE int first_channel() const { return role_.group * tiling_.channels + role_.member * side; }

  /// From the first of this patch to the group's last.
  NORMSHIFT_DEVICE int channels_from(int patch) const {
    return (left_out_ >> patch & 1U) != 0 ? 0 : tiling_.channels - (role_.member + patch * tiling_.members) * side;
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
    if (moves_vectors(layout)) {
      visit(whole);
    } else if (place.pixels > 0) {
      visit(singly);
    }
  }

  NORMSHIFT_DEVICE char* start_of(const patch_operand& layout) const {
    const auto term = [&](uint32_t along, int axis) {
      return (MayRepeat ? along >> layout.repeats[axis] : along) * layout.strides[axis];
    };
    char* const start =
        layout.base + static_cast<uint32_t>(first_channel()) * layout.channel_stride + term(place.in_line, 0);
    const auto own_line = static_cast<uint32_t>(place.line);
    if (tiling_.axes <= 2) return start + term(own_line, 1);
    const auto [plane, own_row] = divide(own_line, tiling_.sizes[1]);
    const auto [clip, frame] = divide(plane, tiling_.sizes[2]);
    return start + term(own_row, 1) + term(frame, 2) + term(clip, 3);
  }

  const pixel_tiling& tiling_;
  const pixel_role& role_;
  uint32_t left_out_ = 0; // A bit for each patch.
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
