// How many elements a descriptor holds, and how far they reach.
#pragma once

#include "../../tensor.hpp"
#include "integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Counts and spans stay below this, so that their bytes, and sums of a few of them, fit 64 bits.
inline constexpr int64_t max_elements = int64_t{1} << 56;

constexpr bool product_fits(int64_t a, int64_t b) {
  constexpr int64_t always_fits = int64_t{1} << 28;
  return (a < always_fits && b < always_fits) || a == 0 || b <= max_elements / a;
}

/// The product of the sizes, or -1 if the descriptor is malformed or its non-zero sizes overflow.
NORMSHIFT_OUT_OF_LINE constexpr int64_t element_count(const tensor_desc& desc) {
  if (desc.rank < 2 || desc.rank > max_rank) return -1;
  int64_t count = 1;
  bool empty = false;
  for (int axis = 0; axis < desc.rank; ++axis) {
    const int64_t size = desc.sizes[axis];
    if (size < 0 || !product_fits(count, size)) return -1;
    empty |= size == 0;
    count *= size == 0 ? 1 : size;
  }
  return empty ? 0 : count;
}

/// Elements from the first to one past the last. The descriptor must be well formed, as `checked_span` finds out.
NORMSHIFT_OUT_OF_LINE constexpr int64_t element_span(const tensor_desc& desc) {
  uint64_t span = 1; // The strides of an empty tensor may be anything.
  for (int axis = 0; axis < desc.rank; ++axis) {
    if (desc.sizes[axis] == 0) return 0;
    span += static_cast<uint64_t>(desc.sizes[axis] - 1) * static_cast<uint64_t>(desc.strides[axis]);
  }
  return static_cast<int64_t>(span);
}

/// The same, or -1 if the descriptor is malformed or that overflows.
NORMSHIFT_OUT_OF_LINE constexpr int64_t checked_span(const tensor_desc& desc) {
  if (const int64_t count = element_count(desc); count <= 0) return count;
  for (int axis = 0; axis < desc.rank; ++axis) {
    if (desc.strides[axis] < 0 || !product_fits(desc.sizes[axis] - 1, desc.strides[axis])) return -1;
  }
  const int64_t span = element_span(desc);
  return span > max_elements ? -1 : span;
}

constexpr bool is_upsampled(const tensor_desc& desc) {
  return (desc.repeat_log2[0] | desc.repeat_log2[1] | desc.repeat_log2[2]) != 0;
}

/// What an upsampled tensor has in memory.
constexpr tensor_desc without_repeats(tensor_desc desc) {
  for (int axis = 2; axis < max_rank; ++axis) {
    desc.sizes[axis] = ceil_div(desc.sizes[axis], int64_t{1} << desc.repeat_log2[axis - 2]);
    desc.repeat_log2[axis - 2] = 0;
  }
  return desc;
}

/// Takes this many leading spatial axes into the samples, which get stride 0. What is malformed stays as it is.
constexpr tensor_desc fold_samples(tensor_desc desc, int axes) {
  if (axes <= 0 || element_count(desc) < 0 || axes > desc.rank - 2) return desc;
  for (int axis = 2; axis < 2 + axes; ++axis) desc.sizes[0] *= desc.sizes[axis];
  desc.strides[0] = 0;
  desc.rank -= axes;
  for (int axis = 2 + axes; axis < max_rank; ++axis) {
    desc.sizes[axis - axes] = desc.sizes[axis];
    desc.strides[axis - axes] = desc.strides[axis];
  }
  for (int axis = 0; axis < max_rank - 2; ++axis)
    desc.repeat_log2[axis] = axis + axes < max_rank - 2 ? desc.repeat_log2[axis + axes] : 0;
  return desc;
}

/// The bytes of its pack that come before this address.
inline int64_t pack_lead(const void* pointer) {
  return static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(pointer) % pack_bytes);
}
inline bool is_pack_aligned(const void* pointer) { return pack_lead(pointer) == 0; }

/// Whether the tensor spans less than 64 GiB, so that an address is one 32-bit multiply-add away from its start.
constexpr bool has_32_bit_pack_offsets(const tensor_desc& desc, int element_bytes) {
  return element_span(desc) * element_bytes < ((int64_t{1} << 32) - 1) * pack_bytes;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
