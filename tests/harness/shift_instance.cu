// Shift for one element type. With INSTANCE_PATTERNS, for the two patterns that are benchmarked; otherwise for all of
// them in one kernel.
#include "instance.cuh"

#include <normshift/shift.cuh>

namespace harness {

struct any_pattern {
  pattern chosen;

  NORMSHIFT_DEVICE ns::shift_offset operator()(std::int64_t channel, ns::shift_domain domain) const {
    switch (chosen.kind) {
    case pattern_kind::shiftnet: return ns::shiftnet{chosen.size, chosen.dilation}(channel, domain);
    case pattern_kind::temporal: return ns::temporal_shift{chosen.size}(channel, domain);
    case pattern_kind::axial: return ns::axial_shift{chosen.axis, chosen.size, chosen.dilation}(channel, domain);
    case pattern_kind::four_way: return ns::four_way_shift{chosen.size}(channel, domain);
    case pattern_kind::table: return ns::offset_table{chosen.table, chosen.size}(channel, domain);
    default: return custom_pattern{}(channel, domain);
    }
  }

  ns::status check(ns::shift_domain domain) const {
    return ask(ns::status{}, [&](const auto& built_in) { return built_in.check(domain); });
  }

  [[nodiscard]] ns::shift_hint hint(ns::shift_domain domain) const {
    return ask(ns::shift_hint{{{1, 1, 1}}}, [&](const auto& built_in) { return built_in.hint(domain); });
  }

  template <class Answer, class Question>
  [[nodiscard]] Answer ask(const Answer& otherwise, Question question) const {
    switch (chosen.kind) {
    case pattern_kind::shiftnet: return question(ns::shiftnet{chosen.size, chosen.dilation});
    case pattern_kind::temporal: return question(ns::temporal_shift{chosen.size});
    case pattern_kind::axial: return question(ns::axial_shift{chosen.axis, chosen.size, chosen.dilation});
    case pattern_kind::four_way: return question(ns::four_way_shift{chosen.size});
    case pattern_kind::table: return question(ns::offset_table{chosen.table, chosen.size});
    default: return otherwise;
    }
  }
};

namespace {

using element = type_of<dtype::INSTANCE_DTYPE>;
using layout = ns::INSTANCE_LAYOUT;

template <class Functor, class Pattern>
ns::status invoke_with(const shift_call& call, const Pattern& chosen) {
  const auto function = Functor::make(call.activation);
  if (const auto* args = std::get_if<ns::shift_forward_args<void>>(&call.args)) {
    if constexpr (std::is_same_v<Functor, functors::any>) {
      if (call.norm)
        return ns::shift_forward<layout>(retype<element>(*args), retype<element, element>(*call.norm), chosen, function,
                                         call.stream);
    }
    return ns::shift_forward<layout>(retype<element>(*args), chosen, function, call.stream);
  }
  return ns::shift_backward<layout>(retype<element>(std::get<1>(call.args)), chosen, function, call.stream);
}

bool add(std::optional<activation> function, std::optional<pattern_kind> kind,
         ns::status (*run)(const shift_call&)) noexcept {
  return add_instance(instance<shift_call>{dtype::INSTANCE_DTYPE, function, kind, run});
}

#ifdef INSTANCE_PATTERNS
[[maybe_unused]] const bool added_shiftnet =
    add(activation::identity, pattern_kind::shiftnet, [](const shift_call& call) {
      return invoke_with<functors::identity>(call, ns::shiftnet{call.pattern.size, call.pattern.dilation});
    });
[[maybe_unused]] const bool added_temporal =
    add(activation::identity, pattern_kind::temporal, [](const shift_call& call) {
      return invoke_with<functors::identity>(call, ns::temporal_shift{call.pattern.size});
    });
#else
[[maybe_unused]] const bool added_plain = add(activation::identity, std::nullopt, [](const shift_call& call) {
  return invoke_with<functors::identity>(call, any_pattern{call.pattern});
});
[[maybe_unused]] const bool added_activated = add(std::nullopt, std::nullopt, [](const shift_call& call) {
  return invoke_with<functors::any>(call, any_pattern{call.pattern});
});
#endif

} // namespace
} // namespace harness
