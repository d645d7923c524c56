// Samples along several axes. Those that follow each other in every operand merge into one. Where more than one is
// left, tiles take a *run* of samples along the innermost at a time, unless their walker can step over the gaps.
#pragma once

#include "batch_parts.hpp"

#include <optional>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct sample_axis {
  int64_t size = 1;
  axis_step steps[operand_count];
};

struct sample_layout {
  sample_axis axes[max_rank - 1]; ///< Innermost first.
  int count = 1;
  stage_set upsampled = 0; ///< The operands that are, along these axes.

  [[nodiscard]] bool is_upsampled() const { return upsampled != 0; }
};

inline sample_layout find_sample_axes(const norm_request& request) {
  sample_layout layout;
  if (request.elements() == 0) {
    layout.axes[0].size = request.samples();
    return layout;
  }
  for (int axis = request.sample_axes + 1; axis >= 0; --axis) {
    if (axis == 1 || request.x().sizes[axis] == 1) continue;
    sample_axis& last = layout.axes[layout.count - 1];
    sample_axis next = {request.x().sizes[axis], {}};
    bool continues = true;
    for (const int which : request.touched()) {
      next.steps[which] = step_of(request, which, axis);
      continues &= next.steps[which].continues(last.steps[which], last.size);
      layout.upsampled |= only_if(next.steps[which].repeat_log2 != 0, bit_of(which));
    }
    if (last.size == 1) {
      last = next;
    } else if (continues) {
      last.size *= next.size;
    } else {
      layout.axes[layout.count++] = next;
    }
  }
  return layout;
}

/// The request as if all of its samples lay along the innermost of their axes.
inline norm_request along_one_axis(norm_request request, const sample_layout& layout) {
  if (request.sample_axes == 0) return request;
  for (int which = 0; which < operand_count; ++which) {
    tensor_desc& desc = request.operands[which].desc;
    desc = fold_samples(desc, request.sample_axes);
    desc.strides[0] = layout.axes[0].steps[which].stride / request.element_bytes;
  }
  request.sample_axes = 0;
  return request;
}

/// Empty unless the samples lie along two axes, with gaps that a packed walker can count.
inline std::optional<sample_gaps> find_sample_gaps(const norm_request& request, const sample_layout& layout) {
  if (layout.count != 2) return {};
  sample_gaps gaps = {layout.axes[0].size, {}};
  for (int which = 0; which < operand_count; ++which) {
    if (!request.touches(which)) continue;
    gaps.bytes[which] = layout.axes[1].steps[which].stride - layout.axes[0].steps[which].stride * gaps.samples;
    if (gaps.bytes[which] % pack_bytes != 0 ||
        !has_32_bit_pack_offsets(request.operands[which].desc, request.element_bytes))
      return {};
  }
  return gaps;
}

/// Calls `run(request_of_run)` for each, and stops at a status that is not ok. `whole` is from `along_one_axis`.
template <class Run>
status for_each_run(const norm_request& whole, const sample_layout& layout, Run run) {
  const int64_t samples = whole.x().sizes[0];
  const int64_t length = layout.axes[0].size;
  status result;
  for (int64_t first = 0; first < samples && result.ok(); first += length) {
    norm_request part = whole;
    part.border = nullptr; // The runs need not all take the same kernel.
    part.part.is_first = first == 0;
    part.part.is_last = first + length == samples;
    skip_samples(part, first);
    for (int which = 0; which < operand_count; ++which) {
      part.operands[which].desc.sizes[0] = length;
      int64_t outer = first / length;
      for (int axis = 1; axis < layout.count; outer /= layout.axes[axis++].size)
        advance(part.operands[which].data, outer % layout.axes[axis].size * layout.axes[axis].steps[which].stride);
    }
    result = run(part);
  }
  return result;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
