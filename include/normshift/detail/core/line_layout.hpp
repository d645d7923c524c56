// How a kernel moves the lines of one tensor. A line is up to a pack's worth of evenly spaced elements, at any address.
#pragma once

#include "extent.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int half_pack_bytes = pack_bytes / 2;

enum class line_access : int {
  packs,     ///< Each line is one aligned pack.
  halves,    ///< Each is two aligned halves of a pack, or only the first.
  unaligned, ///< Its elements follow each other, but it may start or end inside a pack.
  elements,  ///< They lie apart. It is for neighbouring threads to take neighbouring elements.
};

/// For each of a kernel's four axes: index i of an upsampled tensor is its element i >> this.
struct axis_repeats {
  uint32_t bytes = 0;

  void set(int axis, int log2) { bytes = (bytes & ~(0xffU << 8 * axis)) | static_cast<uint32_t>(log2) << 8 * axis; }
  NORMSHIFT_HOST_DEVICE int operator[](int axis) const { return static_cast<int>(bytes >> 8 * axis & 0xffU); }
};

struct line_layout {
  char* base = nullptr;
  int64_t spacing = 0; ///< From one element of a line to the next, in bytes.
  /// The last offset from which two packs can be read without leaving the tensor.
  uint64_t last_pack_pair = 0;
  line_access access = line_access::elements;
  int repeat_log2 = 0;                    ///< Of each element within a line.
  int64_t half_spacing = half_pack_bytes; ///< From one half to the other.
};

/// `bits` is the bitwise or of the strides from line to line and of the lines' lengths, all in bytes.
NORMSHIFT_OUT_OF_LINE inline line_layout make_line_layout(char* base, int64_t span_bytes, int64_t spacing,
                                                          int element_bytes, int64_t bits, int repeat_log2) {
  if (spacing != element_bytes || repeat_log2 != 0) return {base, spacing, 0, line_access::elements, repeat_log2};
  bits |= pack_lead(base);
  if (bits % pack_bytes == 0) return {base, spacing, 0, line_access::packs};
  if (bits % half_pack_bytes == 0) return {base, spacing, 0, line_access::halves};
  const int64_t last_pack_pair = span_bytes - int64_t{2} * pack_bytes;
  if (last_pack_pair < 0) return {base, spacing};
  return {base, spacing, static_cast<uint64_t>(last_pack_pair), line_access::unaligned};
}

/// The shared memory that each thread needs to store unaligned lines: the line, and where it goes.
inline constexpr int line_staging_bytes = pack_bytes + sizeof(uint64_t);

} // namespace detail
NORMSHIFT_END_NAMESPACE
