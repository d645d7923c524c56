// Both norms for one element type, layout tag and activation.
#include "instance.cuh"
#include "planning.hpp"

#include <normshift/batch_norm.cuh>
#include <normshift/group_norm.cuh>
#ifdef INSTANCE_FUSIONS
#include <normshift/fusions.cuh>
#endif

namespace harness {
namespace {

using element = type_of<dtype::INSTANCE_DTYPE>;
using statistic = ns::statistic_t<element>;
using plain_layout = ns::INSTANCE_LAYOUT;
#ifdef INSTANCE_FUSIONS
using layout = ns::with_fusions<plain_layout>;
#else
using layout = plain_layout;
#endif
using functor = functors::INSTANCE_ACTIVATION;

template <class Parameter>
struct typed_call {
  const norm_call& call;
  decltype(functor::make({})) function = functor::make(call.activation);

  /// The moments take no activation, so only the instance without one compiles them.
  static constexpr bool has_moments = std::is_same_v<functor, functors::identity>;

  [[nodiscard]] auto* moments() const { return static_cast<ns::moments<statistic>*>(call.totals); }
  [[nodiscard]] auto* sums() const { return static_cast<ns::gradient_sums<statistic>*>(call.totals); }

  ns::status operator()(const group_forward& erased) const {
    const auto args = retype<element, Parameter>(erased);
    if (call.phase == phase::fused) return ns::group_norm_forward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::apply) return ns::group_norm_apply<layout>(args, function, call.stream);
    if constexpr (has_moments) return ns::group_norm_moments<layout>(args, moments(), call.workspace, call.stream);
    return {ns::status_code::unsupported, "the moments need an instance with the identity"};
  }

  ns::status operator()(const batch_forward& erased) const {
    const auto args = retype<element, Parameter>(erased);
    if (call.phase == phase::fused) return ns::batch_norm_forward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::apply) return ns::batch_norm_apply<layout>(args, function, call.stream);
    if constexpr (has_moments) return ns::batch_norm_moments<layout>(args, moments(), call.workspace, call.stream);
    return {ns::status_code::unsupported, "the moments need an instance with the identity"};
  }

  ns::status operator()(const batch_inference& erased) const {
    return ns::batch_norm_inference<layout>(retype<element, Parameter>(erased), function, call.stream);
  }

  ns::status operator()(const group_backward& erased) const {
    const auto args = retype<element, Parameter>(erased);
    if (call.phase == phase::fused) return ns::group_norm_backward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::reduce)
      return ns::group_norm_backward_reduce<layout>(args, sums(), function, call.workspace, call.stream);
    return ns::group_norm_backward_apply<layout>(args, retype<statistic>(call.whole), function, call.workspace,
                                                 call.stream);
  }

  ns::status operator()(const batch_backward& erased) const {
    const auto args = retype<element, Parameter>(erased);
    if (call.phase == phase::fused) return ns::batch_norm_backward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::reduce)
      return ns::batch_norm_backward_reduce<layout>(args, sums(), function, call.workspace, call.stream);
    return ns::batch_norm_backward_apply<layout>(args, retype<statistic>(call.whole), function, call.workspace,
                                                 call.stream);
  }
};

ns::status invoke_here(const norm_call& call) {
  if (call.float_parameters) return std::visit(typed_call<float>{call}, call.args);
  return std::visit(typed_call<element>{call}, call.args);
}

ns::status plan_here(const norm_call& call, call_plan& found) {
  const auto plan = [&](const auto& erased) {
    using args = std::decay_t<decltype(erased)>;
    using activation = decltype(functor::make({}));
    constexpr bool is_group = std::is_same_v<args, group_forward> || std::is_same_v<args, group_backward>;
    constexpr bool backward = std::is_same_v<args, group_backward> || std::is_same_v<args, batch_backward>;
    using tag = std::conditional_t<is_group, ns::detail::group_norm_layout<plain_layout>, plain_layout>;
    ns::detail::norm_request request = ns::detail::lower(retype<element, element>(erased));
    request.channels.float_parameters |= call.float_parameters;
    ns::detail::note_activation<activation>(request);
    ns::detail::planned_call planned;
    const auto plan_with = [&](auto builds) {
      return ns::detail::plan_on_device<decltype(builds), element, backward, activation>(request, call.stream, true,
                                                                                         planned);
    };
#ifdef INSTANCE_FUSIONS
    request = ns::detail::with_sums_for_tiles(request);
    const ns::status result = request.needs_fusing_build() ? plan_with(ns::detail::fusing_builds<tag>{})
                                                           : plan_with(ns::detail::extra_builds<tag>{});
#else
    const ns::status result = plan_with(tag{});
#endif
    found = {planned.input, planned.plan};
    return result;
  };
  return std::visit(plan, call.args);
}

[[maybe_unused]] const bool added = add_instance(instance<norm_call>{
    dtype::INSTANCE_DTYPE, functor::kind, std::nullopt, invoke_here, plan_here, !std::is_same_v<layout, plain_layout>});

} // namespace
} // namespace harness
