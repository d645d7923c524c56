// The memory that a call reads and writes, and the check that no output lies in anything else.
#pragma once

#include "argument_checker.hpp"

#include <algorithm>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class memory_use { read, write };

/// Null and empty arguments are left out. All others must be well formed.
class footprints {
public:
  /// Tensors of one element size are not checked against each other here, since some may be the same view.
  void tensor(const char* name, memory_use use, const untyped_view& view, int element_bytes) {
    add(name, use, view, element_bytes, true);
  }

  /// One that is checked against all else.
  void lone_tensor(const char* name, memory_use use, const untyped_view& view, int element_bytes) {
    if (view.data != nullptr) add(name, use, view, element_bytes, false);
  }

  void matrix(const char* name, memory_use use, const void* data, int64_t rows, int64_t row_stride, int64_t columns,
              int element_bytes) {
    if (data == nullptr || rows == 0 || columns == 0) return;
    const int64_t span = (rows - 1) * row_stride + columns;
    all_[count_++] = {name, use, data, span * element_bytes, {rows, columns}, {row_stride, 1}, element_bytes, false};
  }

  void array(const char* name, memory_use use, const void* data, int64_t bytes) {
    matrix(name, use, data, 1, 0, bytes, 1);
  }

  void require_apart(argument_checker& check) const {
    for (int output = 0; output < count_; ++output) {
      const footprint& a = all_[output];
      if (a.use != memory_use::write) continue;
      for (int other = 0; other < count_; ++other) {
        const footprint& b = all_[other];
        if (a.start() >= b.end() || b.start() >= a.end() || other == output) continue;
        const bool both_tensors = a.may_be_shared && b.may_be_shared && a.element_bytes == b.element_bytes;
        check.require(both_tensors || !share_a_byte(a, b), "%s (%p) overlaps %s (%p)", a.name, a.data, b.name, b.data);
      }
    }
  }

private:
  struct footprint {
    const char* name;
    memory_use use;
    const void* data;
    int64_t span_bytes;
    int64_t sizes[max_rank], strides[max_rank]; ///< With 0 past the last axis.
    int element_bytes;
    bool may_be_shared;

    [[nodiscard]] uint64_t start() const { return reinterpret_cast<std::uintptr_t>(data); }
    [[nodiscard]] uint64_t end() const { return start() + static_cast<uint64_t>(span_bytes); }

    /// Adds the offsets of its bytes to an equation, or with `negated` takes them away.
    void add_offsets(stride_equation& equation, bool negated) const {
      const auto add_axis = [&](int64_t stride_bytes, int64_t size) {
        equation.add_term(stride_bytes, negated ? 1 - size : 0, negated ? 0 : size - 1);
      };
      for (int axis = 0; axis < max_rank; ++axis) {
        if (sizes[axis] > 1) add_axis(strides[axis] * element_bytes, sizes[axis]);
      }
      add_axis(1, element_bytes);
    }
  };

  NORMSHIFT_OUT_OF_LINE void add(const char* name, memory_use use, const untyped_view& view, int element_bytes,
                                 bool may_be_shared) {
    const int64_t span = view.data == nullptr ? 0 : element_span(view.desc);
    if (span == 0) return;
    footprint& next =
        all_[count_++] = {name, use, view.data, span * element_bytes, {}, {}, element_bytes, may_be_shared};
    std::copy_n(view.desc.sizes, view.desc.rank, next.sizes);
    std::copy_n(view.desc.strides, view.desc.rank, next.strides);
  }

  /// One may lie in the gaps of the other, as the halves of an [N, 2C] tensor do.
  NORMSHIFT_COLD static bool share_a_byte(const footprint& a, const footprint& b) {
    stride_equation equation;
    a.add_offsets(equation, false);
    b.add_offsets(equation, true);
    return equation.solvable(static_cast<int64_t>(b.start() - a.start()));
  }

  footprint all_[48]; // NOLINT(*-member-init): clearing them would take longer than the check.
  int count_ = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
