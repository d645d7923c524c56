// From a request to the GPU: validates it, and takes its padding and its axes of samples off it until what is left is a
// call for one of the kernels.
#pragma once

#include "dispatch_tiles.cuh"
#include "launch/border.cuh"
#include "launch/pixels.cuh"
#include "launch/small_groups.cuh"
#include "validate/own_stage.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class norm_kind {
  batch,
  group,
  group_phase, ///< One of the split phases, which only tiles can run.
};

/// A call's template arguments.
template <class Tag, class T, bool BatchNorm, bool Backward, class Own>
struct call_type {
  using element = T;
  using own = Own;
  static constexpr bool backward = Backward;
  static constexpr compiled_walkers walkers = walkers_of<typename tag_traits<Tag>::layout>(BatchNorm);
  static constexpr compiled_call value = {tag_traits<Tag>::kind, with_implied(tag_traits<Tag>::stages, Backward),
                                          BatchNorm, Backward, own_operands<Own>::summary};
};

NORMSHIFT_COLD inline status refuse_tag(stage_set needed, tag_kind given) {
  char names[status::max_message_bytes] = {};
  int length = 0;
  for_each_stage([&](stage_set stage, const stage_row& row) {
    if ((needed & stage & ~set_of<own_stage>) != 0)
      length += std::snprintf(names + length, sizeof names - length, ", %s", row.name);
  });
  return failure(status_code::unsupported,
                 given == tag_kind::only
                     ? "this call needs the tag only<Layout%s>"
                     : "this call needs with_fusions<Layout> from <normshift/fusions.cuh>, or only<Layout%s>",
                 names);
}

NORMSHIFT_BEGIN_LAUNCHERS

/// `InRegisters` compiles the kernels that keep groups there.
template <class Call, bool InRegisters>
class norm_dispatch {
public:
  norm_dispatch(const typename Call::own& own, cudaStream_t stream) : own_(own), stream_(stream), tiles_(own, stream) {}

  /// The request must be valid.
  status run(const norm_request& request, const workspace& scratch) const {
    if (const stage_set needed = stages_to_name(request); (needed & ~Call::value.named) != 0)
      return refuse_tag(needed, Call::value.tag);
    if constexpr (names<stages::padding>) {
      if (request.has_padding()) return with_border(request, scratch);
    }
    return on_any_axes(request, scratch);
  }

private:
  template <class Stage>
  static constexpr bool names = (Call::value.named & set_of<Stage>) != 0;

  status with_border(const norm_request& request, const workspace& scratch) const {
    if (Call::backward && request.padding.mode != padding_mode::zeros) {
      return {status_code::unsupported,
              "backward takes only padding_mode::zeros: add the border of dy to the pixels that it repeats first"};
    }
    pending_border border;
    const status result = on_any_axes(without_padding(request, border), scratch);
    if constexpr (!Call::backward) {
      if (result.ok()) return write_border<typename Call::element>(request, border.has_row_ends, stream_);
    }
    return result;
  }

  status on_any_axes(const norm_request& request, const workspace& scratch) const {
    if constexpr (names<stages::sample_axes> && !Call::value.batch_norm) {
      if (request.sample_axes != 0 || request.needs_fusing_build() || (request.stages() & matrix_stages) != 0)
        return on_pixels_or_runs(request, scratch);
    }
    return on_one_axis(request, scratch);
  }

  status on_pixels_or_runs(const norm_request& request, const workspace& scratch) const {
    const sample_layout samples = find_sample_axes(request);
    norm_request whole = along_one_axis(request, samples);
    if constexpr (InRegisters) {
      if (samples.count == 1 && prefers_small_groups(request)) {
        if (auto result = on_small_groups(whole, scratch)) return *result;
      }
      if (auto result = run_on_pixels<Call>(request, samples, own_, scratch, stream_)) return *result;
    }
    if (samples.count == 1) return on_one_axis(whole, scratch);
    if (const std::optional<sample_gaps> gaps = find_sample_gaps(request, samples)) {
      if (auto result = over_gaps(whole, *gaps, scratch)) return *result;
    }
    return with_carry(whole, scratch, [&](const workspace& rest) {
      // A later run that had no plan would be found out only after the others were written.
      const bool may_have_no_plan = whole.options.schedule != schedule::automatic || whole.options.batch_invariant;
      if (may_have_no_plan) {
        planned_call call;
        if (status planned = for_each_run(whole, samples, [&](const auto& part) { return plan_tiles(part, call); });
            !planned.ok())
          return planned;
      }
      return for_each_run(whole, samples, [&](const auto& part) { return on_one_axis(part, rest); });
    });
  }

  status on_one_axis(const norm_request& request, const workspace& scratch) const {
    if constexpr (InRegisters) {
      if (auto result = on_small_groups(request, scratch)) return *result;
    }
    return request.summed ? tiles_.run(with_sums_for_tiles(request), scratch) : tiles_.run(request, scratch);
  }

  std::optional<status> on_small_groups(const norm_request& request, const workspace& scratch) const {
    const std::optional<status> result = run_on_small_groups<Call>(request, own_, scratch, stream_);
    // The variants are the plans of tiles.
    if (result && request.options.report != nullptr) {
      planned_call call;
      const norm_request part = first_part(request);
      if (tiles_.plan(part, call).ok())
        request.options.report->variants = thread_plan_cache().count_for(question_for(call));
    }
    return result;
  }

  static norm_request first_part(const norm_request& request) {
    return part_of_batch(with_sums_for_tiles(request), 0, samples_at_once(request));
  }

  status plan_tiles(const norm_request& request, planned_call& call) const {
    return tiles_.plan(first_part(request), call);
  }

  /// All the runs in one launch. Empty, with nothing launched, unless they are planes that can be taken in whole packs.
  std::optional<status> over_gaps(norm_request request, sample_gaps gaps, const workspace& scratch) const {
    if (request.summed || request.moving || request.options.batch_invariant ||
        samples_at_once(request) < request.x().sizes[0])
      return {};
    request.gaps = &gaps;
    planned_call call;
    if (!tiles_.plan(request, call).ok() || call.input.problem.has(feature::skewed_planes)) return {};
    return tiles_.at_once(request, scratch);
  }

  const typename Call::own& own_;
  cudaStream_t stream_;
  tiled_call<Call> tiles_;
};

/// `given` is an activation or a stage.
template <class Tag, class T, norm_kind Kind, bool Backward, class Given>
status run_norm(norm_request request, const Given& given, const workspace& scratch, cudaStream_t stream) {
  using own = typename own_stage_of<Given>::type;
  using activation = std::conditional_t<std::is_same_v<own, stages::activation<Given>>, Given, identity>;
  if constexpr (check_template_arguments<typename tag_traits<Tag>::layout, T, activation>()) {
    note_own_stage<T>(given, request);
    if (request.options.report != nullptr) *request.options.report = {};
    if (status verdict = validate(request, scratch); !verdict.ok()) return verdict;
    using call = call_type<Tag, T, Kind == norm_kind::batch, Backward, own>;
    const own stage = own_stage_of<Given>::get(given);
    return norm_dispatch<call, Kind == norm_kind::group>(stage, stream).run(request, scratch);
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
