#include "calls.hpp"

#include "planning.hpp"
#include "retype.hpp"

#include <normshift/detail/norm/host/validate/lower.hpp>

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace harness {
namespace {

template <class Call>
std::vector<instance<Call>>& instances() {
  static std::vector<instance<Call>> linked;
  return linked;
}

template <class Call>
const instance<Call>& closest_instance(const Call& call, activation wanted, std::optional<pattern_kind> pattern,
                                       bool fusions = false, route way = route::usual) {
  const instance<Call>* best = nullptr;
  const auto closeness = [fusions](const instance<Call>& kernels) {
    return (fusions && kernels.has_fusions ? 4 : 0) + (kernels.activation ? 2 : 0) + (kernels.pattern ? 1 : 0);
  };
  for (const instance<Call>& kernels : instances<Call>()) {
    const bool serves = kernels.route == way && kernels.element == call.element &&
                        kernels.activation.value_or(wanted) == wanted &&
                        (!kernels.pattern || kernels.pattern == pattern);
    if (serves && (best == nullptr || closeness(kernels) > closeness(*best))) best = &kernels;
  }
  if (best == nullptr) {
    throw std::runtime_error("no kernels were built for " + std::string(name_of(call.element)) + " with " +
                             std::string(activation_names.at(static_cast<std::size_t>(wanted))));
  }
  return *best;
}

/// Sizes depend on no more of a type than its width.
template <class Query>
auto with_type(dtype element, Query query) {
  if (element == dtype::f64) return query(double{});
  return element == dtype::f32 ? query(float{}) : query(std::uint16_t{});
}

ns::detail::norm_request request_of(const norm_call& call) {
  ns::detail::norm_request request = with_type(call.element, [&](auto type) {
    using T = decltype(type);
    return std::visit([](const auto& args) { return ns::detail::lower(retype<T, T>(args)); }, call.args);
  });
  request.own.relu = call.activation == activation::relu;
  request.own.identity = call.activation == activation::identity;
  return request;
}

bool uses_fusions(const norm_call& call) {
  return (stages_to_name(request_of(call)) & ~ns::detail::tag_traits<ns::any_layout>::stages) != 0;
}

/// Those of `with_fusions` and ReLU, which has the most.
const ns::detail::tile_builds& builds_for(const ns::detail::norm_request& request) {
  static std::map<std::array<bool, 3>, ns::detail::tile_builds> lists;
  ns::detail::compiled_call compiled;
  compiled.batch_norm = request.batch_norm;
  compiled.backward = request.backward;
  compiled.own.relu = true;
  const bool fusing = request.needs_fusing_build();
  return lists.try_emplace({request.batch_norm, request.backward, fusing}, compiled.tiles(fusing)).first->second;
}

} // namespace

bool add_instance(const instance<norm_call>& kernels) noexcept {
  instances<norm_call>().push_back(kernels);
  return true;
}

bool add_instance(const instance<shift_call>& kernels) noexcept {
  instances<shift_call>().push_back(kernels);
  return true;
}

ns::status invoke(const norm_call& call) {
  const bool forward =
      std::holds_alternative<group_forward>(call.args) || std::holds_alternative<batch_forward>(call.args);
  const bool has_activation = !forward || call.phase != phase::reduce;
  return closest_instance(call, has_activation ? call.activation : activation::identity, std::nullopt,
                          uses_fusions(call), call.route)
      .invoke(call);
}

ns::status invoke(const shift_call& call) {
  return closest_instance(call, call.activation, call.pattern.kind).invoke(call);
}

ns::detail::planned_call plan_on(const ns::detail::norm_request& request, const ns::detail::launch_limits& limits) {
  static ns::detail::plan_cache cache;
  const auto query = [&](ns::detail::walker_kind, ns::detail::launch_limits& answer) {
    answer = limits;
    return ns::status{};
  };
  ns::detail::planned_call planned;
  const ns::status result = plan_call(request, {}, builds_for(request), query, cache, planned);
  if (!result.ok()) throw std::runtime_error(result.message());
  return planned;
}

call_plan plan_of(const norm_call& call) {
  call_plan planned;
  const ns::status result =
      closest_instance(call, call.activation, std::nullopt, uses_fusions(call), call.route).plan(call, planned);
  if (!result.ok()) throw std::runtime_error(result.message());
  return planned;
}

call_plan plan_of(const norm_call& call, const ns::detail::launch_limits& limits) {
  const ns::detail::norm_request request = request_of(call);
  const ns::detail::planned_call planned = plan_on(request, limits);
  return {planned.input, planned.plan};
}

std::size_t workspace_bytes(const norm_call& call) {
  return with_type(call.element, [&](auto type) {
    using T = decltype(type);
    return std::visit([](const auto& args) { return ns::workspace_bytes(retype<T, T>(args)); }, call.args);
  });
}

std::size_t relu_mask_bytes(dtype element, const ns::tensor_desc& x) {
  return with_type(element, [&](auto type) {
    ns::batch_norm_forward_args<decltype(type)> args;
    args.x.desc = x;
    return ns::relu_mask_bytes(args);
  });
}

} // namespace harness
