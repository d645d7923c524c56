// How tensors are described: sizes and strides beside a raw pointer.
#pragma once

#include "detail/standard.hpp"

NORMSHIFT_BEGIN_NAMESPACE

/// Layout tags. As a call's template argument they choose which tuned kernels are compiled. The strides alone decide
/// the result, so a tag that does not match costs speed and never correctness.
struct channels_first {};
struct channels_last {};
struct any_layout {};

inline constexpr int max_rank = 5;

/// Axes are always named in the order N, C, then up to three spatial ones. Strides count elements.
struct tensor_desc {
  int rank = 0;
  std::int64_t sizes[max_rank] = {};
  std::int64_t strides[max_rank] = {};
  /// By spatial axis: index i is the element i >> repeat_log2. `upsampled` sets it.
  std::uint8_t repeat_log2[max_rank - 2] = {};
};

/// A device pointer and the description of what it points to.
template <class T>
struct tensor_view {
  T* data = nullptr;
  tensor_desc desc = {};
};

/// Describes a tensor from a framework's own arrays. A rank out of range is kept, for the call to report.
template <class Size, class Stride>
constexpr tensor_desc make_desc(int rank, const Size* sizes, const Stride* strides) {
  tensor_desc desc;
  desc.rank = rank;
  for (int axis = 0; axis < rank && axis < max_rank; ++axis) {
    desc.sizes[axis] = static_cast<std::int64_t>(sizes[axis]);
    desc.strides[axis] = static_cast<std::int64_t>(strides[axis]);
  }
  return desc;
}

/// Describes any view. Lists of different lengths give rank -1, which every call refuses.
constexpr tensor_desc make_desc(std::initializer_list<std::int64_t> sizes,
                                std::initializer_list<std::int64_t> strides) {
  const int rank = sizes.size() == strides.size() ? static_cast<int>(sizes.size()) : -1;
  return make_desc(rank, sizes.begin(), strides.begin());
}

/// Describes a packed tensor. The sizes are in the order N, C, spatial for either layout.
template <class Layout, class Size>
constexpr tensor_desc make_desc(int rank, const Size* sizes) {
  constexpr bool last = std::is_same_v<Layout, channels_last>;
  static_assert(last || std::is_same_v<Layout, channels_first>, "a packed layout is channels_first or channels_last");
  tensor_desc desc = make_desc(rank, sizes, sizes);
  if (rank < 2 || rank > max_rank) return desc;

  std::uint64_t stride = 1; // Unsigned, so that sizes which overflow reach the call's check.
  const auto place = [&](int axis) {
    desc.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(desc.sizes[axis]);
  };
  if (last) place(1);
  for (int axis = rank - 1; axis >= 2; --axis) place(axis);
  if (!last) place(1);
  place(0);
  return desc;
}

template <class Layout>
constexpr tensor_desc make_desc(std::initializer_list<std::int64_t> sizes) {
  return make_desc<Layout>(static_cast<int>(sizes.size()), sizes.begin());
}

/// Describes an input of a norm as if each element were repeated `factor` times along a spatial axis, where 0 is the
/// outermost. A factor that is no power of two, or an axis that the tensor lacks, is left for the call to report.
constexpr tensor_desc upsampled(tensor_desc desc, int axis, std::int64_t factor) {
  if (factor == 1) return desc;
  int log2 = 1;
  while (log2 < 31 && std::int64_t{1} << log2 != factor) ++log2;
  if (log2 == 31 || axis < 0 || axis + 2 >= desc.rank || desc.rank > max_rank) {
    desc.repeat_log2[0] = 31;
    return desc;
  }
  desc.sizes[axis + 2] = static_cast<std::int64_t>(static_cast<std::uint64_t>(desc.sizes[axis + 2]) << log2);
  desc.repeat_log2[axis] = static_cast<std::uint8_t>(desc.repeat_log2[axis] < 31 ? desc.repeat_log2[axis] + log2 : 31);
  return desc;
}

NORMSHIFT_END_NAMESPACE
