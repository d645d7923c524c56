// From a request to the GPU: validates it, and takes its padding and its axes of samples off it until what is left is a
// call for one of the kernels.
#pragma once

#include "dispatch_tiles.hpp"
#include "launch/border.hpp"
#include "launch/pixels.hpp"
#include "launch/small_groups.hpp"
#include "plan/padding.hpp"
#include "validate/joined.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_COLD inline status refuse_tag(stage_set needed, tag_kind given) {
  char names[2 * status::max_message_bytes] = {};
  int length = 0;
  for_each_stage([&](stage_set stage, const stage_row& row) {
    if ((needed & stage & ~set_of<own_stage>) != 0)
      length += std::snprintf(names + length, sizeof names - length, ", %s", row.name);
  });
  return failure(status_code::unsupported,
                 given == tag_kind::only || (needed & stages_by_name) != 0
                     ? "this call needs the tag only<Layout%s>"
                     : "this call needs with_fusions<Layout> from <normshift/fusions.cuh>, or only<Layout%s>",
                 names);
}

class norm_dispatch {
public:
  explicit norm_dispatch(const norm_kernels& kernels) : kernels_(kernels), tiles_(kernels) {}

  status run(const norm_request& request, const workspace& scratch) const {
    if (request.options.report != nullptr) *request.options.report = {};
    if (!request.touches(x2_operand) && !request.touches(dx2_operand)) return run_whole(request, scratch);
    norm_request joined = request;
    const status verdict = join_parts(joined);
    return verdict.ok() ? run_whole(joined, scratch) : verdict;
  }

private:
  status run_whole(const norm_request& request, const workspace& scratch) const {
    if (status verdict = validate(request, scratch); !verdict.ok()) return verdict;
    const compiled_call& compiled = kernels_.menu.call;
    if (const stage_set needed = stages_to_name(request); (needed & ~compiled.named) != 0)
      return refuse_tag(needed, compiled.tag);
    return request.has_border() ? with_border(request, scratch) : in_any_format(request, scratch);
  }

  /// Only tiles run batch norm and the split phases, and sum planes in forward.
  static bool may_stay_in_registers(const norm_request& request) {
    return !request.batch_norm && request.phase == norm_phase::whole && !request.has_plane_mean();
  }

  status with_border(const norm_request& request, const workspace& scratch) const {
    if (request.folds_border() && request.elements() > 0)
      return norm_dispatch(folding_kernels(request, kernels_)).on_any_axes(after_folding(request), scratch);
    pending_border border;
    const status result = in_any_format(without_padding(request, border), scratch);
    return result.ok() && !request.backward ? write_border(request, border.has_row_ends, kernels_) : result;
  }

  /// device/result_writer.cuh has the reason for the address.
  status in_any_format(const norm_request& request, const workspace& scratch) const {
    if (!request.format) return on_any_axes(request, scratch);
    norm_request nominal = request;
    const operand which = request.convertible();
    const void*& data = nominal.operands[which].data;
    const auto address = reinterpret_cast<std::uintptr_t>(data) / request.bytes_of(which) * request.element_bytes;
    data = reinterpret_cast<const void*>(address); // NOLINT(performance-no-int-to-ptr)
    return on_any_axes(nominal, scratch);
  }

  status on_any_axes(const norm_request& request, const workspace& scratch) const {
    if (kernels_.menu.names(set_of<stages::sample_axes>) && !request.batch_norm &&
        (request.sample_axes != 0 || request.needs_fusing_build() || (request.stages() & matrix_stages) != 0))
      return on_pixels_or_runs(request, scratch);
    return on_one_axis(request, scratch);
  }

  status on_pixels_or_runs(const norm_request& request, const workspace& scratch) const {
    const sample_layout samples = find_sample_axes(request);
    norm_request whole = along_one_axis(request, samples);
    const bool tries_small_groups = may_stay_in_registers(request) && samples.count == 1 && !samples.is_upsampled() &&
                                    prefers_small_groups(request, kernels_.menu.small_groups.lean);
    if (tries_small_groups) {
      if (auto result = on_small_groups(whole, scratch)) return *result;
    }
    if (may_stay_in_registers(request)) {
      if (auto result = run_on_pixels(request, samples, scratch, kernels_)) return *result;
    }
    if (tries_small_groups) return on_tiles(whole, scratch);
    if (samples.is_upsampled())
      return {status_code::unsupported, "sample_axes can have upsampled axes only where the kernel by pixel runs"};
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
    if (may_stay_in_registers(request)) {
      if (auto result = on_small_groups(request, scratch)) return *result;
    }
    return on_tiles(request, scratch);
  }

  status on_tiles(const norm_request& request, const workspace& scratch) const {
    return request.summed ? tiles_.run(with_sums_for_tiles(request), scratch) : tiles_.run(request, scratch);
  }

  std::optional<status> on_small_groups(const norm_request& request, const workspace& scratch) const {
    const std::optional<status> result = run_on_small_groups(request, scratch, kernels_);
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

  const norm_kernels& kernels_;
  tiled_call tiles_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
