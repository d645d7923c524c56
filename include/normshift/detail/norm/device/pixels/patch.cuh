// One patch as it is in memory. Widening it, which would stall the thread, is left until its values are needed.
#pragma once

#include "../../../device/elements.cuh"
#include "parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Bytes from the start of a patch to one of its elements.
template <bool MayRepeat>
NORMSHIFT_DEVICE int64_t offset_in_patch(const patch_operand& layout, int line, int i = 0) {
  if (MayRepeat) line >>= layout.line_repeat_log2, i >>= layout.element_repeat_log2;
  return line * layout.line_stride + i * layout.spacing;
}

template <class T>
class patch_lines {
public:
  static constexpr int side = patch_side(sizeof(T));

  NORMSHIFT_DEVICE statistic_t<T> at(int line, int i) const {
    if constexpr (has_pairs) {
      return widen_half<T>(lines_[line].words[i / 2], i % 2 == 1);
    } else {
      return bit_cast<T>(lines_[line].words[i]);
    }
  }

  /// Takes `value(line, i)` for each element.
  template <class Value>
  NORMSHIFT_DEVICE void assign(Value value) {
    for_each_word([&](int line, int i) {
      if constexpr (has_pairs) {
        lines_[line].words[i] = narrow_pair<T>(value(line, 2 * i), value(line, 2 * i + 1));
      } else {
        lines_[line].words[i] = bit_cast<word>(value(line, i));
      }
    });
  }

  NORMSHIFT_DEVICE void transpose() {
    const patch_lines before = *this;
    for_each_word([&](int line, int i) {
      lines_[line].words[i] = has_pairs ? before.bits_at(2 * i, line) | word{before.bits_at(2 * i + 1, line)} << 16
                                        : before.bits_at(i, line);
    });
  }

  template <bool MayRepeat>
  NORMSHIFT_DEVICE void load(const patch_operand& layout, const char* source) {
    unrolled<side>([&](int line) {
      lines_[line] = *reinterpret_cast<const vector*>(source + offset_in_patch<MayRepeat>(layout, line));
    });
  }

  NORMSHIFT_DEVICE void store(const patch_operand& layout, char* target) const {
    unrolled<side>([&](int line) { *reinterpret_cast<vector*>(target + line * layout.line_stride) = lines_[line]; });
  }

  /// Takes `load(address)` for each element, as far as the pixels and the channels go.
  template <bool MayRepeat, class Load>
  NORMSHIFT_DEVICE void gather(const patch_operand& operand_layout, const char* source, int pixels, int channels,
                               Load load) {
    const patch_operand& layout = rarely_read(operand_layout);
    const int lines = layout.along_pixels ? channels : pixels;
    const int length = layout.along_pixels ? pixels : channels;
    unrolled<side>([&](int line) {
      unrolled<side>([&](int i) {
        const char* const address = source + offset_in_patch<MayRepeat>(layout, line, i);
        const word bits = line < lines && i < length ? load(address) : 0;
        word& target = lines_[line].words[has_pairs ? i / 2 : i];
        target = has_pairs && i % 2 == 1 ? target + (bits << 16) : bits;
      });
    });
  }

  /// To where the first line is in shared memory. The others follow a warp's worth of lines apart.
  NORMSHIFT_DEVICE void stage(char* shared) const {
    unrolled<side>([&](int line) { reinterpret_cast<vector*>(shared)[line * warp_size] = lines_[line]; });
  }

private:
  static constexpr bool has_pairs = sizeof(T) == 2;
  static constexpr int line_words = has_pairs ? side / 2 : side;
  using word = std::conditional_t<has_pairs, uint32_t, element_bits<T>>;
  struct alignas(side * sizeof(T)) vector {
    word words[line_words];
  };

  template <class Body>
  NORMSHIFT_DEVICE static void for_each_word(Body body) {
    unrolled<side * line_words>([&](int i) { body(i / line_words, i % line_words); });
  }

  NORMSHIFT_DEVICE element_bits<T> bits_at(int line, int i) const {
    return static_cast<element_bits<T>>(has_pairs ? lines_[line].words[i / 2] >> (i % 2 * 16) : lines_[line].words[i]);
  }

  registers<vector, side> lines_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
