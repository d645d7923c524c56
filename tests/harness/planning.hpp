// The plan of a call, from the library's own planning function.
#pragma once

#include "calls.hpp"

#include <normshift/detail/norm/host/plan/plan_call.hpp>

namespace harness {

struct call_plan {
  ns::detail::planner_input input;
  ns::detail::norm_plan plan;
};

/// A request as the library plans it on a device with these limits. Throws if there is no plan.
ns::detail::planned_call plan_on(const ns::detail::norm_request& request, const ns::detail::launch_limits& limits);

/// What `invoke` would run for a call in one phase. It launches nothing, and throws if there is no plan.
call_plan plan_of(const norm_call& call);

/// The same on a device that need not be there. Pointers only have to be as aligned as the real ones.
call_plan plan_of(const norm_call& call, const ns::detail::launch_limits& limits);

} // namespace harness
