// Reads a norm's plan back from the text of its report.
#pragma once

#include <normshift/detail/plan/norm_plan.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace harness {

/// The number after `name=`.
inline int plan_field(const std::string& text, const std::string& name) {
  return std::stoi(text.substr(text.find(' ' + name + '=') + name.size() + 2));
}

inline normshift::detail::norm_plan parse_plan(const std::string& text) {
  constexpr std::array<std::string_view, 5> schedules = {"automatic", "two_kernels", "block", "cluster", "grid"};
  const auto schedule =
      std::find(schedules.begin(), schedules.end(), text.substr(0, text.find(' '))) - schedules.begin();
  const auto field = [&](const char* name) { return plan_field(text, name); };
  return {static_cast<normshift::schedule>(schedule),
          field("domains"),
          field("column_parts"),
          field("row_parts"),
          field("units"),
          field("lanes"),
          field("teams"),
          field("depth")};
}

} // namespace harness
