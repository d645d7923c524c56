// The backward of a border that repeats pixels: each pixel's gradient is the sum of dy over all its copies.
#pragma once

#include "border_kernel.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Where a padded axis has one element of its interior: in its own place, and in a run at either end.
struct border_copies {
  int64_t own, in_front, count;

  NORMSHIFT_DEVICE static border_copies of(const border_axis& axis, padding_mode mode, int64_t index) {
    const auto in_border = [&](int64_t to_edge, int64_t width) -> int64_t {
      if (mode == padding_mode::replicate) return to_edge == 0 ? width : 0;
      return to_edge > 0 && to_edge <= width ? 1 : 0;
    };
    const int64_t in_front = in_border(index, axis.before);
    return {axis.before + index, in_front, in_front + 1 + in_border(axis.size - 1 - index, axis.after)};
  }

  NORMSHIFT_DEVICE int64_t place(const border_axis& axis, padding_mode mode, int64_t i) const {
    if (mode == padding_mode::replicate || i == in_front) return own - in_front + i;
    return 2 * (axis.before + (i < in_front ? 0 : axis.size - 1)) - own;
  }
};

template <class T>
struct border_fold_kernel {
  using arguments = border_fold_parameters;
  static constexpr int threads = 2 * border_threads;

  NORMSHIFT_DEVICE static void run(const arguments& parameters) {
    for_each_in_grid(parameters.tiling.threads, [&](int64_t thread) {
      const border_run run(parameters.tiling, thread);
      if (parameters.tiling.piece_bytes == pack_bytes) {
        fold<pack_bits, 2>(
            parameters, run, [](const pack_bits& pack) { return widen_pack<T>(pack); },
            [](const pack_values<T>& sum) { return narrow_pack<T>(sum); });
      } else {
        fold<element_bits<T>, 4>(
            parameters, run, [](element_bits<T> bits) { return widen(bit_cast<T>(bits)); },
            [](statistic_t<T> sum) { return bit_cast<element_bits<T>>(narrow<T>(sum)); });
      }
    });
  }

private:
  using pixel_copies = registers<border_copies, max_border_axes>;

  template <class Body>
  NORMSHIFT_DEVICE static void for_each_copy(const arguments& parameters, const pixel_copies& copies, Body body) {
    border_place counter = {};
    NORMSHIFT_NO_UNROLL
    while (counter[0] < copies[0].count) {
      body(border_place::made_by(
          [&](int axis) { return copies[axis].place(parameters.axes[axis], parameters.mode, counter[axis]); }));
      if (++counter[2] == copies[2].count) counter[2] = 0, ++counter[1];
      if (counter[1] == copies[1].count) counter[1] = 0, ++counter[0];
    }
  }

  template <class Piece, int Batch, class Widen, class Narrow>
  NORMSHIFT_DEVICE static void fold(const arguments& parameters, border_run run, Widen widened, Narrow narrowed) {
    const border_place own = place_in_box(run.pixel, parameters.sizes);
    const auto copies = pixel_copies::made_by([&](int axis) {
      return border_copies::of(parameters.axes[axis], parameters.mode,
                               own[axis] + (axis == 0 ? parameters.cached_frames : 0));
    });
    // Most pixels have nothing to add, and so have the registers for more loads at once.
    if (copies[0].count + copies[1].count + copies[2].count == max_border_axes && parameters.dy2.base == nullptr) {
      const border_move move = {run.start_in(parameters.folded, own),
                                run.start_in(parameters.dy, {{copies[0].own, copies[1].own, copies[2].own}}),
                                parameters.folded.plane_stride, parameters.dy.plane_stride};
      return move.copy<Piece>(run.planes);
    }
    NORMSHIFT_NO_UNROLL
    for (; run.planes > 0; run.first_plane += Batch, run.planes -= Batch) {
      registers<decltype(widened(Piece{})), Batch> sums = {};
      const auto add = [&](const border_tensor& dy, const border_place& at) {
        const char* const start = run.start_in(dy, at);
        const auto pieces = registers<Piece, Batch>::made_by([&](int i) {
          return i < run.planes ? *reinterpret_cast<const Piece*>(start + i * dy.plane_stride) : Piece{};
        });
        unrolled<Batch>([&](int i) { sums[i] = sums[i] + widened(pieces[i]); });
      };
      for_each_copy(parameters, copies, [&](const border_place& at) {
        add(parameters.dy, at);
        if (parameters.dy2.base != nullptr) add(parameters.dy2, at);
      });
      char* const target = run.start_in(parameters.folded, own);
      unrolled<Batch>([&](int i) {
        if (i < run.planes) *reinterpret_cast<Piece*>(target + i * parameters.folded.plane_stride) = narrowed(sums[i]);
      });
    }
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
