// Reads the inputs that are no plain views: one that is upsampled, and a dy of 16 bits for an x of float. The host
// describes that dy as it does a converted y, so result_writer.cuh has the reason for its address.
#pragma once

#include "../../device/lines.cuh"
#include "launch_features.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// What a kernel with these stages has to do about them.
template <class T, stage_set Possible>
struct line_reader {
  static constexpr bool may_repeat = (Possible & set_of<stages::upsampling>) != 0;
  static constexpr bool may_widen = (Possible & narrow_formats) != 0 && sizeof(T) == 4;

  const launch_features& features;

  NORMSHIFT_DEVICE bool is_narrow(operand which) const {
    return may_widen && which == dy_operand && features.uses(narrow_formats);
  }

  NORMSHIFT_DEVICE char* address(operand which, const char* base, uint64_t offset) const {
    if (!is_narrow(which)) return const_cast<char*>(base) + offset;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<char*>((reinterpret_cast<std::uintptr_t>(base) + offset) / 2);
  }

  /// A narrow element, from either half of a word.
  NORMSHIFT_DEVICE float widened(uint32_t word, bool high = false) const {
    return features.uses(set_of<stages::to_f16>) ? widen_half<__half>(word, high)
                                                 : widen_half<__nv_bfloat16>(word, high);
  }

  NORMSHIFT_DEVICE float load_narrow(const char* base, uint64_t offset) const {
    return widened(*reinterpret_cast<const std::uint16_t*>(address(dy_operand, base, offset)));
  }

  /// What would be a pack of float is half as long, and aligned to that.
  NORMSHIFT_DEVICE uint64_t load_narrow_pack(const char* nominal) const {
    return *reinterpret_cast<const uint64_t*>(address(dy_operand, nominal, 0));
  }
  NORMSHIFT_DEVICE registers<float, 4> widened_pack(uint64_t bits) const {
    return registers<float, 4>::made_by(
        [&](int i) { return widened(static_cast<uint32_t>(bits >> (i / 2 * 32)), i % 2 == 1); });
  }

  NORMSHIFT_DEVICE loaded_line<T> start_loading(operand which, const line_layout& layout, uint64_t offset,
                                                uint32_t valid) const {
    if constexpr (may_widen) {
      if (is_narrow(which))
        return loaded_line<T>(bit_cast<pack_bits>(registers<float, 4>::made_by([&](int i) {
          return (valid >> i & 1U) != 0 ? load_narrow(layout.base, offset + i * layout.spacing) : 0;
        })));
    }
    if constexpr (may_repeat) {
      if (layout.repeat_log2 != 0)
        return loaded_line<T>::gathered(
            valid, [&](int i) { return layout.base + offset + (i >> layout.repeat_log2) * layout.spacing; });
    }
    return {layout, offset, valid};
  }

  /// Asks L2 for one element of a line. Where those lie apart, neighbouring threads ask for different ones, which
  /// together reach every sector.
  NORMSHIFT_DEVICE void prefetch_line(operand which, const line_layout& layout, uint64_t offset, uint32_t valid) const {
    const uint32_t own =
        layout.access == line_access::elements ? static_cast<uint32_t>(thread_index()) / 2 % pack_elements<T> : 0;
    const uint32_t stored = may_repeat ? own >> layout.repeat_log2 : own;
    if ((valid >> own & 1U) != 0)
      prefetch(address(which, layout.base, offset + stored * static_cast<uint64_t>(layout.spacing)));
  }

  /// Where index `along` of an axis is among the elements that the tensor has.
  NORMSHIFT_DEVICE static uint32_t stored(uint32_t along, const axis_repeats& repeats, int axis) {
    return may_repeat ? along >> repeats[axis] : along;
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
