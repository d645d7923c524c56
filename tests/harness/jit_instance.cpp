// Every call through <normshift/jit.hpp>.
#include "planning.hpp"

#include <normshift/jit.hpp>

namespace harness {
namespace {

namespace jit = ns::jit;

constexpr const char* user_functions =
#include <user_functions.inc>
    ;

jit::config config_for(dtype element, activation wanted = activation::identity, const compiling& how = {}) {
  jit::config config;
  config.element = static_cast<jit::element_type>(element);
  config.tunes = how.tunes;
  config.queue = how.queue;
  if (how.kernels == kernels::constant_shapes) config.specialisation = jit::specialisation::constant_shapes;
  if (how.kernels < kernels::exact) config.specialisation = jit::specialisation::general;

  // Thousands of random cases share a few general kernels, if those choose a rare activation at run time.
  const bool is_rare = wanted != activation::identity && wanted != activation::relu && wanted != activation::silu;
  static const jit::function custom("harness::custom_activation", user_functions);
  if (how.kernels == kernels::mixed && is_rare) {
    config.activation = {"harness::any_activation", user_functions, static_cast<int>(wanted)};
  } else {
    config.activation = wanted == activation::custom ? custom : jit::function(static_cast<jit::activation>(wanted));
  }
  return config;
}

/// Calls `use(args, config)`. The user's stage takes the residual away from the arguments.
template <class Use>
ns::status with_config(const norm_call& call, Use use) {
  jit::config config = config_for(call.element, call.activation, call.compiling);
  config.float_parameters = call.float_parameters;
  const auto with_args = [&](auto args) {
    if (call.route == route::own_stage) {
      static const jit::function stage("harness::silu_of_sum", user_functions);
      config.activation = stage;
      config.inputs[0] = std::exchange(args.residual, {});
      if constexpr (is_backward<decltype(args)>) config.gradients[0] = std::exchange(args.dresidual, {});
      args.residual_mode = ns::residual_mode::none;
    }
    return use(args, config);
  };
  return std::visit(with_args, call.args);
}

ns::status run_norm(const norm_call& call) {
  return with_config(call, [&](const auto& args, const jit::config& config) {
    using args_type = std::decay_t<decltype(args)>;
    if constexpr (!std::is_same_v<args_type, batch_inference>) {
      if (call.phase == phase::reduce) return jit::reduce(args, call.totals, config, call.workspace, call.stream);
      if constexpr (is_backward<args_type>) {
        if (call.phase == phase::apply) return jit::apply(args, call.whole, config, call.workspace, call.stream);
      } else {
        if (call.phase == phase::apply) return jit::apply(args, config, call.stream);
      }
    }
    return jit::run(args, config, call.workspace, call.stream);
  });
}

ns::status plan_norm(const norm_call& call, call_plan& found) {
  return with_config(call, [&](const auto& args, const jit::config& config) {
    ns::detail::norm_request request = ns::detail::lower(args);
    complete(request, config);
    ns::detail::planned_call planned;
    const ns::status result = ns::detail::tiled_call(ns::detail::jit_norm_kernels(request, config, call.stream))
                                  .plan(with_sums_for_tiles(request), planned);
    found = {planned.input, planned.plan};
    return result;
  });
}

ns::status run_shift(const shift_call& call) {
  const jit::config config = config_for(call.element, call.activation, call.compiling);
  const auto with = [&](const auto& chosen) {
    if (call.norm) return jit::run(std::get<0>(call.args), *call.norm, chosen, config, call.stream);
    return std::visit([&](const auto& args) { return jit::run(args, chosen, config, call.stream); }, call.args);
  };
  const pattern& given = call.pattern;
  switch (given.kind) {
  case pattern_kind::shiftnet: return with(ns::shiftnet{given.size, given.dilation});
  case pattern_kind::temporal: return with(ns::temporal_shift{given.size});
  case pattern_kind::axial: return with(ns::axial_shift{given.axis, given.size, given.dilation});
  case pattern_kind::four_way: return with(ns::four_way_shift{given.size});
  case pattern_kind::table: return with(ns::offset_table{given.table, given.size});
  default: return with(jit::function("harness::custom_pattern", user_functions));
  }
}

ns::status merge(dtype element, const ns::merge_moments_args<void>& args, cudaStream_t stream) {
  return jit::merge_moments(args, config_for(element), stream);
}

ns::status convert(dtype element, const void* rstd, void* variance, std::int64_t count, double epsilon) {
  return jit::variance_from_rstd(rstd, variance, count, epsilon, config_for(element), nullptr);
}

[[maybe_unused]] const jit_calls added = linked_jit = {run_norm, plan_norm, run_shift, merge, convert};

} // namespace
} // namespace harness
