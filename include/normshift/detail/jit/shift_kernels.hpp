// A shift call's kernel, compiled when first needed.
#pragma once

#include "../../shift_patterns.cuh"
#include "../core/type_list.hpp"
#include "../shift/host/dispatch.hpp"
#include "constants.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Pattern>
const function_text* text_of_pattern() {
  const auto named = [](const char* name) {
    return interned({std::string("normshift::") + name, "", sizeof(Pattern), alignof(Pattern)});
  };
  const auto find = [&]() -> const function_text* {
    if (std::is_same_v<Pattern, shiftnet>) return named("shiftnet");
    if (std::is_same_v<Pattern, temporal_shift>) return named("temporal_shift");
    if (std::is_same_v<Pattern, axial_shift>) return named("axial_shift");
    return named(std::is_same_v<Pattern, four_way_shift> ? "four_way_shift" : "offset_table");
  };
  static_assert(index_in<Pattern, type_list<shiftnet, temporal_shift, axial_shift, four_way_shift, offset_table>> >= 0,
                "a pattern must be a built-in one, or a jit::function");
  static const function_text* const text = find();
  return text;
}

struct jit_shift {
  const jit::config& config;
  const function_text& pattern;
  const void* pattern_state;
  shift_work work;
  jit_launcher launcher;

  template <class Planner>
  status run(const shift_geometry& geometry, Planner make_plan) const {
    if (const runtime_result found = launcher.find_target(); found.error != nullptr) return status_of(found);
    const auto plan = make_plan(launcher.target().limits.device);
    using plan_type = std::remove_const_t<decltype(plan)>;
    const char* const name =
        std::is_same_v<plan_type, shift_box_plan>
            ? "shift_box_plan"
            : (std::is_same_v<plan_type, shift_plane_plan> ? "shift_plane_plan" : "shift_pixel_plan");

    const shift_parameters<plan_type> parameters = {plan, geometry};
    std::optional<split_arguments> split;
    if (config.specialisation == jit::specialisation::constant_shapes) split.emplace(parameters);
    argument_bytes arguments = split ? split->arguments() : argument_bytes(&parameters, sizeof parameters);
    // The two functions are one member.
    arguments.add(pattern_state, std::max<std::size_t>(1, pattern.bytes),
                  (std::max)(pattern.alignment, config.activation.text()->alignment));
    arguments.add(config.activation);
    const auto describe = [&] {
      const std::string functions = "#include <normshift/shift_patterns.cuh>\n" +
                                    declaration_of(pattern, "normshift_pattern") +
                                    declaration_of(*config.activation.text(), "normshift_function");
      const std::string operation = name_of(config.element) + ", ::normshift_pattern, ::normshift_function, " +
                                    "shift_work(" + std::to_string(static_cast<int>(work)) + ")";
      return text_with(split ? &*split : nullptr, "shift/device/kernels.cuh",
                       "shift_kernel<shift_operation<" + operation + ">, " + name + ">", functions);
    };
    const function_text* const texts[] = {&pattern, config.activation.text()};
    return status_of(launcher.launch(
        {name, bytes_in(texts), bytes_in(config.element), bytes_in(work), split ? split->constants() : ""}, describe,
        shape_of(plan), arguments.data()));
  }
};

template <class Pattern>
status run_jit_shift(shift_request request, const Pattern& pattern, const jit::config& config, cudaStream_t stream) {
  if (status checked = validate(config); !checked.ok()) return checked;
  request.element_bytes = bytes_of_element(config.element);
  request.float_parameters = config.float_parameters;
  const jit_launcher launcher(config.queue, request.prepare_only, stream);
  if constexpr (std::is_same_v<Pattern, jit::function>) {
    if (pattern.text() == nullptr) return {status_code::invalid_argument, "the pattern has no text"};
    return dispatch_shift<any_layout>(request, pattern,
                                      jit_shift{config, *pattern.text(), pattern.state(), request.work(), launcher});
  } else {
    return dispatch_shift<any_layout>(
        request, pattern, jit_shift{config, *text_of_pattern<Pattern>(), &pattern, request.work(), launcher});
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
