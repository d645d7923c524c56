// Writes y, in x's type or in another format.
//
// The host describes a converted y as if its elements were as wide as those of x, with its address scaled to match. So
// every kernel plans and walks it as any other, and only the store scales the address back. For that store a `Source`
// has `for_each_result_line(values, body)`, which calls `body(address, spacing, is_vector, valid, values_of_line)`.
#pragma once

#include "../../core/line_layout.hpp"
#include "../../device/formats.cuh"
#include "launch_features.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `for_each_result_line` of a source that has one line in hand.
template <class T, class Body>
NORMSHIFT_DEVICE void visit_line(const line_layout& layout, uint64_t offset, uint32_t valid,
                                 const pack_values<T>& values, Body body) {
  constexpr int half = pack_elements<T> / 2;
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(layout.base) + offset;
  if (layout.access != line_access::halves)
    return body(start, layout.spacing, layout.access == line_access::packs && valid != 0, valid, values);
  unrolled<2>([&](int i) {
    const uint32_t own = valid >> i * half & ((1U << half) - 1);
    body(start + i * layout.half_spacing, layout.spacing, own != 0, own,
         registers<float, half>::made_by([&](int j) { return values[i * half + j]; }));
  });
}

/// One for all the steps of a thread.
template <class T, stage_set Possible>
class result_writer {
public:
  NORMSHIFT_DEVICE result_writer(const conversion_parameters& conversion, const launch_features& features)
      : conversion_(conversion), features_(features) {
    if (is_converted())
      scale_ = conversion.scale.value * (conversion.device_scale == nullptr ? 1 : *conversion.device_scale);
  }

  template <class Source>
  NORMSHIFT_DEVICE void write(const Source& source, const typename Source::values& y) {
    if constexpr (may_convert) {
      if (is_converted()) return write_converted(source, y, stages_of_y{});
    }
    source.store(result_operand, source.narrow(y));
  }

  /// Most threads find that another has raised the maximum beyond theirs already.
  NORMSHIFT_DEVICE void finish() const {
    if (is_converted() && conversion_.amax != nullptr)
      raise_to(reinterpret_cast<uint32_t*>(conversion_.amax), largest_);
  }

private:
  static constexpr bool may_convert = (Possible & set_of<stages_of_y>) != 0 && sizeof(T) < 8;

  NORMSHIFT_DEVICE bool is_converted() const { return may_convert && features_.uses(set_of<stages_of_y>); }

  template <class Source, class... Stages>
  NORMSHIFT_DEVICE void write_converted(const Source& source, const typename Source::values& y,
                                        type_list<Stages...> /*formats*/) {
    source.for_each_result_line(
        y, [&](std::uintptr_t address, int64_t spacing, bool is_vector, uint32_t valid, const auto& line) {
          if (conversion_.amax != nullptr) note_largest(line.only(valid));
          (store<Stages>(address, spacing, is_vector, valid, line), ...);
        });
  }

  template <class Stage, class Line>
  NORMSHIFT_DEVICE void store([[maybe_unused]] std::uintptr_t address, [[maybe_unused]] int64_t spacing,
                              [[maybe_unused]] bool is_vector, [[maybe_unused]] uint32_t valid,
                              [[maybe_unused]] const Line& line) const {
    if constexpr ((Possible & set_of<Stage>) != 0) {
      const auto real = [](uint64_t nominal) { return nominal / sizeof(T) * sizeof(format_bits<Stage::format>); };
      if (features_.uses(set_of<Stage>))
        store_as<Stage::format>(reinterpret_cast<char*>(real(address)), // NOLINT(performance-no-int-to-ptr)
                                static_cast<int64_t>(real(spacing)), is_vector, valid, line * scale_);
    }
  }

  /// As integers, magnitudes are in the order of their values, with NaN above them all.
  template <class Line>
  NORMSHIFT_DEVICE void note_largest(const Line& line) {
    unrolled<Line::size>([&](int i) { largest_ = larger(largest_, bit_cast<uint32_t>(magnitude(line[i]))); });
  }

  const conversion_parameters& conversion_;
  const launch_features& features_;
  float scale_ = 1;
  uint32_t largest_ = 0;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
