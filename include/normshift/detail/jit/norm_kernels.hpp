// A norm call's kernels, compiled when first needed.
#pragma once

#include "../norm/host/dispatch.hpp"
#include "norm_text.hpp"
#include "plan_timer.hpp"
#include "tuned_plans.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// That of the tag `only` with the request's stages, or of `with_fusions` if that is wanted and has them. It lasts as
/// long as the thread.
inline const build_menu& menu_for(const norm_request& request, bool wants_general) {
  thread_local std::unordered_map<uint64_t, build_menu> menus;
  const own_summary& own = request.own;
  const stage_set used = stages_to_name(request) & set_of<all_stages>;
  const bool is_general = wants_general && (used & stages_by_name) == 0;
  const stage_set named =
      is_general ? fusion_stages : with_implied(used | set_of<stages_of_shape> | set_of<own_stage>, request.backward);
  static_assert(operand_count + all_stages::size + 5 <= 64);
  uint64_t key = named | own.tensors;
  for (const bool flag : {is_general, request.batch_norm, request.backward, own.relu, own.identity})
    key = key << 1 | (flag ? 1 : 0);
  const compiled_call call = {is_general ? tag_kind::with_fusions : tag_kind::only, named, request.batch_norm,
                              request.backward, own};
  return menus.try_emplace(key, call, compiled_walkers{}).first->second;
}

class jit_norm_kernels final : public norm_kernels {
public:
  jit_norm_kernels(const norm_request& request, const jit::config& config, cudaStream_t stream)
      : norm_kernels(menu_for(request, config.specialisation == jit::specialisation::general)), config_(config),
        launcher_(config.queue, request.options.prepare_only, stream) {}

  runtime_result query(const kernel_choice& /*which*/, launch_limits& limits) const override {
    const runtime_result result = launcher_.find_target();
    if (result.error == nullptr) limits = launcher_.target().limits;
    return result;
  }

  [[nodiscard]] int tuned_variant(const planner_input& input) const override {
    tuned_plans& plans = tuned_plans::get();
    if (plans.is_empty() || input.schedule != schedule::automatic) return 0;
    return plans.variant_for(tuning_key(input), input).value_or(0);
  }

  status tune(const norm_request& request, const workspace& scratch) const override {
    return config_.tunes && !launcher_.only_prepares() && may_tune(request) ? find_fastest(request, scratch) : status{};
  }

  runtime_result launch_bytes(const kernel_choice& which, const launch_shape& shape, const void* given,
                              std::size_t bytes) const override {
    if (which.kind > kernel_kind::pixels) {
      const auto describe = [&] { return text_of(which.kind, config_.element); };
      return launcher_.launch({"helper", bytes_in(which.kind), bytes_in(config_.element)}, describe, shape,
                              const_cast<void*>(given));
    }
    const norm_recipe recipe = recipe_for(which, given);
    std::optional<split_arguments> split;
    if (config_.specialisation == jit::specialisation::constant_shapes) split.emplace(which, given, bytes);
    argument_bytes arguments = split ? split->arguments() : argument_bytes(given, bytes);
    arguments.add(config_.activation);
    const auto describe = [&] { return text_of(recipe, split ? &*split : nullptr); };
    return launcher_.launch({"stages", bytes_in(recipe), split ? split->constants() : ""}, describe, shape,
                            arguments.data());
  }

private:
  jit_norm_kernels(const build_menu& builds, const jit::config& config, cudaStream_t stream)
      : norm_kernels(builds), config_(config), launcher_(config.queue, false, stream) {}

  [[nodiscard]] norm_recipe recipe_for(const kernel_choice& which, const void* given) const {
    static_assert(offsetof(norm_parameters, needs) + offsetof(small_group_parameters, needs) +
                      offsetof(pixel_parameters, needs) ==
                  0);
    const launch_needs needs =
        menu.call.tag == tag_kind::with_fusions ? launch_needs{} : *static_cast<const launch_needs*>(given);
    const feature_set known = needs.stages == 0 ? 0 : known_features(needs.features);
    return {&menu,
            config_.activation.text(),
            known,
            {needs.features & known, needs.stages},
            config_.element,
            which.kind,
            which.walker,
            which.build,
            static_cast<int>(which.is_general),
            static_cast<int>(which.takes_packs)};
  }

  /// Valid until this thread's next call.
  [[nodiscard]] const std::string& tuning_key(planner_input input) const {
    thread_local std::string key;
    input.builds = nullptr;
    input.variant = 0;
    const function_text& function = *config_.activation.text();
    key.assign(bytes_in(input))
        .append(bytes_in(config_.element))
        .append(bytes_in(menu.call.tag))
        .append(bytes_in(menu.call.named));
    return key.append(launcher_.target().name).append(function.type).append(function.source);
  }

  /// Not a plan that the caller has chosen, nor a part of a call that shares its sums or its memory with other parts,
  /// nor a converted tensor, which `plan_timer` cannot copy.
  [[nodiscard]] bool may_tune(const norm_request& request) const {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    return request.options.schedule == schedule::automatic && request.options.plan_variant == 0 &&
           !request.wants_batch_invariance() && request.part.carry == nullptr && request.gaps == nullptr &&
           request.elements() > 0 && !request.format &&
           cudaStreamIsCapturing(launcher_.stream(), &capture) == cudaSuccess && capture == cudaStreamCaptureStatusNone;
  }

  /// Plans are timed on kernels for any shape, of which a shortlist needs only a few.
  NORMSHIFT_COLD status find_fastest(const norm_request& request, const workspace& scratch) const {
    planned_call call;
    if (status planned = tiled_call(*this).plan(request, call); !planned.ok()) return planned;
    const std::string key = tuning_key(call.input);
    if (tuned_plans::get().variant_for(key, call.input)) return {};
    std::vector<std::string> shortlist = {choices_of(call.plan)};
    for_each_candidate(call.input, search_scope::shortlist,
                       [&](const norm_plan& plan, const workspace_layout&) { shortlist.push_back(choices_of(plan)); });
    std::map<std::string, int> variants = variants_of(call.input);

    jit::config timed = config_;
    timed.tunes = false;
    if (timed.specialisation == jit::specialisation::constant_shapes) timed.specialisation = jit::specialisation::exact;
    const auto run = [&](norm_request copy, const std::string& choices, cudaStream_t stream) {
      copy.options.plan_variant = variants[choices];
      copy.options.report = nullptr;
      return tiled_call(jit_norm_kernels(menu, timed, stream)).at_once(copy, scratch).ok();
    };
    jit::compile_queue queue;
    timed.queue = &queue;
    for (const std::string& choices : shortlist) run(request, choices, launcher_.stream());
    timed.queue = nullptr;
    if (status compiled = queue.finish(); !compiled.ok()) return compiled;

    plan_timer timer(request, call.input.device, launcher_.stream());
    const std::string* best = shortlist.data();
    float lowest = (std::numeric_limits<float>::max)();
    for (const std::string& choices : shortlist) {
      const std::optional<float> time =
          timer.milliseconds([&](const norm_request& copy) { return run(copy, choices, timer.stream()); });
      if (!time || *time >= lowest) continue;
      // The planner's pick stands unless another is faster by more than the noise.
      lowest = &choices == shortlist.data() ? 0.99F * *time : *time;
      best = &choices;
    }
    if (timer.error() == cudaSuccess) tuned_plans::get().keep(key, *best);
    return status_of(result_of(timer.error()));
  }

  const jit::config& config_;
  jit_launcher launcher_;
};

/// Gives a request what its arguments could not tell.
inline void complete(norm_request& request, const jit::config& config) {
  using first_input = own_stage::place<stage::input, 0>;
  using first_gradient = own_stage::place<stage::gradient, 0>;
  static const auto names = [] {
    std::array<const char*, operand_count> all = {};
    all[operand_of<first_input>] = "inputs[0]", all[operand_of<first_input> + 1] = "inputs[1]";
    all[operand_of<first_gradient>] = "gradients[0]", all[operand_of<first_gradient> + 1] = "gradients[1]";
    return all;
  }();
  request.element_bytes = bytes_of_element(config.element);
  request.channels.float_parameters = config.float_parameters || config.element == jit::element_type::f32;
  request.own = {config.activation.is(jit::activation::relu), config.activation.is(jit::activation::identity), 0,
                 names.data()};
  const auto bind = [&](int which, const untyped_view& view) {
    if (view.desc.rank == 0 && view.data == nullptr) return;
    request.own.tensors |= bit_of(which);
    request.bind_own(which, view);
  };
  for (int i = 0; i < 2; ++i) {
    bind(operand_of<first_input> + i, config.inputs[i]);
    if (request.backward) bind(operand_of<first_gradient> + i, erase_type(config.gradients[i]));
  }
}

inline status run_jit_norm(norm_request request, const jit::config& config, const workspace& scratch,
                           cudaStream_t stream) {
  if (status checked = validate(config); !checked.ok()) return checked;
  complete(request, config);
  return norm_dispatch(jit_norm_kernels(request, config, stream)).run(request, scratch);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
