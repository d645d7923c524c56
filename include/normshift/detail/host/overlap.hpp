// Whether strided views share memory. Ranges alone cannot tell: two channel slices of one buffer interleave.
#pragma once

#include "../core/extent.hpp"

#include <algorithm>
#include <cstdint>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Decides whether sum(stride[i] * k[i]) = target has a solution with each k[i] in its own range.
class stride_equation {
public:
  NORMSHIFT_COLD void add_term(int64_t stride, int64_t low, int64_t high) {
    if (stride == 0 || (low == 0 && high == 0)) return;
    int place = 0;
    while (place < count_ && terms_[place].stride > stride) ++place;
    if (place == count_ || terms_[place].stride != stride) {
      for (int later = count_++; later > place; --later) terms_[later] = terms_[later - 1];
      terms_[place] = {stride, 0, 0};
    }
    terms_[place].low += low;
    terms_[place].high += high;
  }

  /// The problem is NP-hard, but real views settle in a few steps. One that exhausts the budget counts as solvable.
  bool solvable(int64_t target) { return search(0, target); }

private:
  struct term {
    int64_t stride;
    int64_t low;
    int64_t high;
  };

  static int64_t floor_div(int64_t value, int64_t step) { return value / step - (value % step < 0 ? 1 : 0); }

  // NOLINTNEXTLINE(misc-no-recursion): one level a term, so eleven at most.
  NORMSHIFT_COLD bool search(int first, int64_t target) {
    if (first == count_) return target == 0;
    int64_t rest_low = 0;
    int64_t rest_high = 0;
    for (int i = first + 1; i < count_; ++i) {
      rest_low += terms_[i].stride * terms_[i].low;
      rest_high += terms_[i].stride * terms_[i].high;
    }
    const term& largest = terms_[first];
    const int64_t low = (std::max)(largest.low, -floor_div(rest_high - target, largest.stride));
    const int64_t high = (std::min)(largest.high, floor_div(target - rest_low, largest.stride));
    for (int64_t k = low; k <= high; ++k) {
      if (--budget_ < 0 || search(first + 1, target - k * largest.stride)) return true;
    }
    return false;
  }

  term terms_[2 * max_rank + 1] = {}; // By falling stride.
  int count_ = 0;
  int budget_ = 1 << 20;
};

/// Whether each axis steps over everything that the axes of smaller stride can reach, as in any ordinary view.
inline bool strides_nest(const tensor_desc& desc) {
  for (int axis = 0; axis < desc.rank; ++axis) {
    if (desc.sizes[axis] == 1) continue;
    int64_t reach = 0;
    for (int other = 0; other < desc.rank; ++other) {
      if (other != axis && desc.strides[other] <= desc.strides[axis]) {
        reach += (desc.sizes[other] - 1) * desc.strides[other];
      }
    }
    if (desc.strides[axis] <= reach) return false;
  }
  return true;
}

/// Whether two different indices name one element. The descriptor must be well formed and not empty.
inline bool overlaps_itself(const tensor_desc& desc) {
  if (strides_nest(desc)) return false;
  // Take each axis in turn as the first on which the two indices differ.
  for (int first = 0; first < desc.rank; ++first) {
    if (desc.sizes[first] == 1) continue;
    stride_equation equation;
    equation.add_term(desc.strides[first], 1, desc.sizes[first] - 1);
    for (int axis = first + 1; axis < desc.rank; ++axis) {
      equation.add_term(desc.strides[axis], 1 - desc.sizes[axis], desc.sizes[axis] - 1);
    }
    if (equation.solvable(0)) return true;
  }
  return false;
}

/// Whether two well-formed, element-aligned views have an element in common.
NORMSHIFT_OUT_OF_LINE inline bool overlap(const tensor_view<const void>& a, const tensor_view<const void>& b,
                                          int element_bytes) {
  const auto distance_bytes =
      static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(b.data) - reinterpret_cast<std::uintptr_t>(a.data));
  const int64_t distance = distance_bytes / element_bytes;
  if (distance >= 0 ? distance >= element_span(a.desc) : -distance >= element_span(b.desc)) return false;

  stride_equation equation;
  for (int axis = 0; axis < a.desc.rank; ++axis) equation.add_term(a.desc.strides[axis], 0, a.desc.sizes[axis] - 1);
  for (int axis = 0; axis < b.desc.rank; ++axis) equation.add_term(b.desc.strides[axis], 1 - b.desc.sizes[axis], 0);
  return equation.solvable(distance);
}

/// Whether two views of the same sizes put every index at the same address.
inline bool same_view(const tensor_view<const void>& a, const tensor_view<const void>& b) {
  for (int axis = 0; axis < a.desc.rank; ++axis) {
    if (a.desc.sizes[axis] > 1 && a.desc.strides[axis] != b.desc.strides[axis]) return false;
  }
  return a.data == b.data;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
