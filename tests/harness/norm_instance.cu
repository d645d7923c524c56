// Both norms for one element type, layout tag and activation.
#include "instance.cuh"
#include "planning.hpp"

#include <normshift/batch_norm.cuh>
#include <normshift/fusions.cuh>
#include <normshift/group_norm.cuh>
#include <normshift/stages.cuh>

#include <tuple>

namespace harness {
namespace {

/// By the names that the build uses.
enum class flavour { plain, fusions, own_stage, exact_tag, every_stage };
constexpr flavour chosen = flavour::INSTANCE_FLAVOUR;

using element = type_of<dtype::INSTANCE_DTYPE>;
using statistic = ns::statistic_t<element>;
using plain_layout = ns::INSTANCE_LAYOUT;
using exact_tag =
    ns::only<plain_layout, ns::stages::second_dy, ns::stages::residual, ns::stages::relu_mask, ns::stages::modulation>;
template <class... Stages>
ns::only<plain_layout, Stages...> tag_with(ns::detail::type_list<Stages...>);
using fused = ns::with_fusions<plain_layout>;
using layout =
    std::tuple_element_t<static_cast<std::size_t>(chosen), std::tuple<plain_layout, fused, fused, exact_tag,
                                                                      decltype(tag_with(ns::detail::all_stages{}))>>;
using functor = functors::INSTANCE_ACTIVATION;

/// The call's activation, or the user's stage, which takes the residual away from `args`.
template <class Erased, class Args>
auto take_own_stage([[maybe_unused]] const norm_call& call, [[maybe_unused]] Args& args) {
  if constexpr (chosen == flavour::own_stage) {
    ns::tensor_view<element> gradient;
    if constexpr (is_backward<Erased>) gradient = std::exchange(args.dresidual, {});
    args.residual_mode = ns::residual_mode::none;
    return ns::with_tensors(silu_of_sum{}, std::exchange(args.residual, {}), gradient);
  } else {
    return functor::make(call.activation);
  }
}

template <class Parameter>
struct typed_call {
  const norm_call& call;

  /// The moments take no activation, so only the instance without one compiles them.
  static constexpr bool has_moments = std::is_same_v<functor, functors::identity>;

  [[nodiscard]] auto* moments() const { return static_cast<ns::moments<statistic>*>(call.totals); }
  [[nodiscard]] auto* sums() const { return static_cast<ns::gradient_sums<statistic>*>(call.totals); }

  ns::status operator()(const group_forward& erased) const {
    auto args = retype<element, Parameter>(erased);
    const auto function = take_own_stage<group_forward>(call, args);
    if (call.phase == phase::fused) return ns::group_norm_forward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::apply) return ns::group_norm_apply<layout>(args, function, call.stream);
    if constexpr (has_moments) return ns::group_norm_moments<layout>(args, moments(), call.workspace, call.stream);
    return {ns::status_code::unsupported, "the moments need an instance with the identity"};
  }

  ns::status operator()(const batch_forward& erased) const {
    auto args = retype<element, Parameter>(erased);
    const auto function = take_own_stage<batch_forward>(call, args);
    if (call.phase == phase::fused) return ns::batch_norm_forward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::apply) return ns::batch_norm_apply<layout>(args, function, call.stream);
    if constexpr (has_moments) return ns::batch_norm_moments<layout>(args, moments(), call.workspace, call.stream);
    return {ns::status_code::unsupported, "the moments need an instance with the identity"};
  }

  ns::status operator()(const batch_inference& erased) const {
    auto args = retype<element, Parameter>(erased);
    const auto function = take_own_stage<batch_inference>(call, args);
    return ns::batch_norm_inference<layout>(args, function, call.workspace, call.stream);
  }

  ns::status operator()(const group_backward& erased) const {
    auto args = retype<element, Parameter>(erased);
    const auto function = take_own_stage<group_backward>(call, args);
    if (call.phase == phase::fused) return ns::group_norm_backward<layout>(args, function, call.workspace, call.stream);
    if (call.phase == phase::reduce)
      return ns::group_norm_backward_reduce<layout>(args, sums(), function, call.workspace, call.stream);
    return ns::group_norm_backward_apply<layout>(args, retype<statistic>(call.whole), function, call.workspace,
                                                 call.stream);
  }

  ns::status operator()(const batch_backward& erased) const {
    auto args = retype<element, Parameter>(erased);
    const auto function = take_own_stage<batch_backward>(call, args);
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
    auto typed = retype<element, element>(erased);
    const auto given = take_own_stage<args>(call, typed);
    using own = ns::detail::own_stage_of<std::decay_t<decltype(given)>>;
    constexpr bool is_group = std::is_same_v<args, group_forward> || std::is_same_v<args, group_backward>;
    ns::detail::norm_request request = ns::detail::lower(typed);
    request.channels.float_parameters |= call.float_parameters;
    ns::detail::note_own_stage<element>(given, request);
    constexpr auto kind = is_group ? ns::detail::norm_kind::group : ns::detail::norm_kind::batch;
    const auto stage = own::get(given);
    const ns::detail::compiled_kernels<layout, element, kind, is_backward<args>, typename own::type> kernels(
        stage, false, call.stream);
    ns::detail::planned_call planned;
    const ns::status result = ns::detail::tiled_call(kernels).plan(with_sums_for_tiles(request), planned);
    found = {planned.input, planned.plan};
    return result;
  };
  return std::visit(plan, call.args);
}

constexpr route way = std::array{route::usual, route::usual, route::own_stage, route::exact_tag,
                                 route::every_stage}[static_cast<std::size_t>(chosen)];
[[maybe_unused]] const bool added = add_instance(instance<norm_call>{
    dtype::INSTANCE_DTYPE, functor::kind, std::nullopt, invoke_here, plan_here, chosen == flavour::fusions, way});

} // namespace
} // namespace harness
