// The backward of a border that repeats pixels: each pixel's gradient is the sum of dy over all its copies.
#pragma once

#include "border_kernel.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Where a padded axis has one element of its interior: in its own place, and in a run at either end.
class border_copies {
public:
  border_copies() = default;

  NORMSHIFT_DEVICE border_copies(const border_axis& axis, padding_mode mode, int64_t index)
      : own_(axis.before + index) {
    const int64_t to_end = axis.size - 1 - index;
    if (mode == padding_mode::replicate) {
      in_front_ = index == 0 ? axis.before : 0;
      behind_ = to_end == 0 ? axis.after : 0;
      first_behind_ = axis.before + axis.size;
    } else {
      in_front_ = index > 0 && index <= axis.before ? 1 : 0;
      behind_ = to_end > 0 && to_end <= axis.after ? 1 : 0;
      first_in_front_ = axis.before - index;
      first_behind_ = own_ + 2 * to_end;
    }
  }

  NORMSHIFT_DEVICE int64_t count() const { return in_front_ + 1 + behind_; }
  NORMSHIFT_DEVICE int64_t operator[](int64_t i) const {
    return i < in_front_ ? first_in_front_ + i : (i == in_front_ ? own_ : first_behind_ + i - in_front_ - 1);
  }

private:
  int64_t own_ = 0, first_in_front_ = 0, in_front_ = 0, first_behind_ = 0, behind_ = 0;
};

template <class T>
struct border_fold_kernel {
  using arguments = border_fold_parameters;
  static constexpr int threads = 2 * border_threads;

  NORMSHIFT_DEVICE static void run(const arguments& parameters) {
    for_each_in_grid(parameters.tiling.threads, [&](int64_t thread) {
      const border_run run(parameters.tiling, thread);
      if (parameters.tiling.piece_bytes == pack_bytes) {
        fold<pack_bits, 4>(
            parameters, run, [](const pack_bits& pack) { return widen_pack<T>(pack); },
            [](const pack_values<T>& sum) { return narrow_pack<T>(sum); });
      } else {
        fold<element_bits<T>, 8>(
            parameters, run, [](element_bits<T> bits) { return widen(bit_cast<T>(bits)); },
            [](statistic_t<T> sum) { return bit_cast<element_bits<T>>(narrow<T>(sum)); });
      }
    });
  }

private:
  template <class Body>
  NORMSHIFT_DEVICE static void for_each_copy(const arguments& parameters, const border_place& own, Body body) {
    const auto copies = registers<border_copies, max_border_axes>::made_by([&](int axis) {
      return border_copies(parameters.axes[axis], parameters.mode,
                           own[axis] + (axis == 0 ? parameters.cached_frames : 0));
    });
    NORMSHIFT_NO_UNROLL
    for (int64_t i = 0; i < copies[0].count(); ++i) {
      NORMSHIFT_NO_UNROLL
      for (int64_t j = 0; j < copies[1].count(); ++j) {
        NORMSHIFT_NO_UNROLL
        for (int64_t k = 0; k < copies[2].count(); ++k) body(border_place{{copies[0][i], copies[1][j], copies[2][k]}});
      }
    }
  }

  template <class Piece, int Batch, class Widen, class Narrow>
  NORMSHIFT_DEVICE static void fold(const arguments& parameters, border_run run, Widen widened, Narrow narrowed) {
    const border_place own = place_in_box(run.pixel, parameters.sizes);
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
      for_each_copy(parameters, own, [&](const border_place& at) {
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
