// Checks that every operator makes of its arguments, and the sentences that report them.
#pragma once

#include "../core/launch_types.hpp"
#include "overlap.hpp"

#include <cstdarg>
#include <cstdio>
#include <initializer_list>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

using untyped_view = tensor_view<const void>;

template <class T>
untyped_view erase_type(const tensor_view<T>& view) {
  return {view.data, view.desc};
}

/// 0 for the arguments of <normshift/jit.hpp>, which is told the type later.
template <class T>
inline constexpr int bytes_of = sizeof(T);
template <>
inline constexpr int bytes_of<void> = 0;

struct named_view {
  const char* name;
  const untyped_view* view;
};

/// The type that "%lld" prints.
constexpr long long printable(int64_t value) { return value; }

NORMSHIFT_COLD inline status formatted_failure(status_code code, const char* format, va_list values) {
  char message[status::max_message_bytes];
  std::vsnprintf(message, sizeof message, format, values);
  return {code, message};
}

/// Like printf. A template would be compiled again for each check, and inlined into it.
// NOLINTNEXTLINE(modernize-avoid-variadic-functions)
NORMSHIFT_COLD inline status failure(status_code code, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const status result = formatted_failure(code, format, values);
  va_end(values);
  return result;
}

inline status status_of(const runtime_result& result) {
  if (result.error == nullptr) return {};
  if (result.code != status_code::cuda_error) return {result.code, result.error};
  const status described = failure(result.code, "the CUDA runtime reports: %s", result.error);
  return {result.code, described.message(), result.runtime_code};
}

/// Keeps the first failure. After one, later checks do nothing, so each may rely on those before it.
class argument_checker {
public:
  [[nodiscard]] bool ok() const { return result_.ok(); }
  status result() const { return result_; }

  template <class... Values>
  void require(bool condition, const char* format, Values... values) {
    if (!condition) refuse(format, values...);
  }

  void finite(const char* name, double value) {
    constexpr double largest = (std::numeric_limits<double>::max)();
    require(value >= -largest && value <= largest, "%s (%g) must be finite", name, value);
  }

  void epsilon(double value) {
    require(value >= 0 && value <= (std::numeric_limits<double>::max)(), "epsilon (%g) must be finite and not negative",
            value);
  }

  NORMSHIFT_OUT_OF_LINE void aligned(const char* name, const void* pointer, int bytes) {
    require((reinterpret_cast<std::uintptr_t>(pointer) & static_cast<std::uintptr_t>(bytes - 1)) == 0,
            "%s (%p) must be aligned to %d bytes", name, pointer, bytes);
  }

  /// A tensor that must be there, unless it is empty, with the sizes of `model`.
  NORMSHIFT_OUT_OF_LINE void tensor(named_view checked, named_view model, int min_rank, int element_bytes,
                                    bool may_repeat = false) {
    const char* name = checked.name;
    const tensor_desc& desc = checked.view->desc;
    const tensor_desc& expected = model.view->desc;
    require(desc.rank >= min_rank && desc.rank <= max_rank, "%s has rank %d; it must be %d to %d", name, desc.rank,
            min_rank, max_rank);
    require(desc.rank == expected.rank, "%s has rank %d but %s has rank %d", name, desc.rank, model.name,
            expected.rank);
    for (int axis = 0; ok() && axis < desc.rank; ++axis) {
      require(desc.sizes[axis] >= 0, "%s.sizes[%d] (%lld) must not be negative", name, axis,
              printable(desc.sizes[axis]));
      require(desc.sizes[axis] == expected.sizes[axis], "%s.sizes[%d] (%lld) must equal %s.sizes[%d] (%lld)", name,
              axis, printable(desc.sizes[axis]), model.name, axis, printable(expected.sizes[axis]));
    }
    const int64_t count = element_count(desc);
    require(count >= 0, "the product of %s.sizes (%lld, %lld, ...) overflows: the limit is 2^56", name,
            printable(desc.sizes[0]), printable(desc.sizes[1]));
    for (int axis = 0; ok() && axis < desc.rank; ++axis) {
      require(desc.strides[axis] >= 0, "%s.strides[%d] (%lld) must not be negative", name, axis,
              printable(desc.strides[axis]));
    }
    require(checked_span(desc) >= 0, "%s.strides (%lld, %lld, ...) overflow: they may reach 2^56 elements", name,
            printable(desc.strides[0]), printable(desc.strides[1]));
    require(checked.view->data != nullptr || count == 0, "%s is null but has %lld elements", name, printable(count));
    aligned(name, checked.view->data, element_bytes);
    if (is_upsampled(desc)) repeats(name, desc, may_repeat);
  }

  void distinct_elements(named_view checked) {
    if (!ok() || !holds_data(checked)) return;
    const auto& strides = checked.view->desc.strides;
    require(!overlaps_itself(checked.view->desc), "%s overlaps itself: its strides are (%lld, %lld, %lld, %lld, %lld)",
            checked.name, printable(strides[0]), printable(strides[1]), printable(strides[2]), printable(strides[3]),
            printable(strides[4]));
  }

  /// An output must stay clear of `others`, or with `in_place` be exactly one of them. Absent tensors pass.
  NORMSHIFT_OUT_OF_LINE void apart(named_view output, std::initializer_list<named_view> others, int element_bytes,
                                   bool in_place) {
    if (!ok() || !holds_data(output)) return;
    for (const named_view& other : others) {
      if (!holds_data(other) || (in_place && same_view(*output.view, *other.view))) continue;
      require(!overlap(*output.view, *other.view, element_bytes), "%s (%p) overlaps %s (%p)%s", output.name,
              output.view->data, other.name, other.view->data, in_place ? " without being the same view" : "");
    }
  }

private:
  NORMSHIFT_COLD void repeats(const char* name, const tensor_desc& desc, bool allowed) {
    require(allowed, "%s cannot be upsampled", name);
    for (int axis = 2; axis < max_rank; ++axis) {
      const int log2 = desc.repeat_log2[axis - 2];
      require(log2 == 0 || (log2 < 31 && axis < desc.rank && desc.sizes[axis] <= int32_limit),
              "%s must be upsampled by powers of two, along its spatial axes, to sizes below 2^31", name);
    }
  }

  // NOLINTNEXTLINE(modernize-avoid-variadic-functions)
  NORMSHIFT_COLD void refuse(const char* format, ...) {
    if (!ok()) return;
    va_list values;
    va_start(values, format);
    result_ = formatted_failure(status_code::invalid_argument, format, values);
    va_end(values);
  }

  static bool holds_data(named_view tensor) {
    return tensor.view->data != nullptr && element_count(tensor.view->desc) > 0;
  }

  status result_;
};

inline status require_positive(std::initializer_list<std::pair<const char*, int64_t>> fields) {
  argument_checker check;
  for (const auto& [name, value] : fields)
    check.require(value >= 1, "%s (%lld) must be at least 1", name, printable(value));
  return check.result();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
