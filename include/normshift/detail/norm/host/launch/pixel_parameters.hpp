// The parameters of the kernel for statistics by pixel, and its plan in words.
#pragma once

#include "../plan/pixels.hpp"
#include "small_arrays.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `step_along(axis)` gives an `axis_step`.
template <class PixelStep>
patch_operand make_patch_operand(const norm_request& request, const pixel_tiling& tiling, char* base,
                                 int64_t channel_stride, PixelStep step_along) {
  const int side = patch_side(request.element_bytes);
  patch_operand layout;
  layout.base = base;
  layout.channel_stride = channel_stride;
  layout.step_stride = layout.channel_stride * side * tiling.members;
  const auto [pixel_stride, pixel_repeat_log2] = step_along(0);
  layout.along_pixels = pixel_stride == request.element_bytes;
  layout.line_stride = layout.along_pixels ? layout.channel_stride : pixel_stride;
  layout.spacing = layout.along_pixels ? pixel_stride : layout.channel_stride;
  (layout.along_pixels ? layout.element_repeat_log2 : layout.line_repeat_log2) =
      static_cast<std::uint8_t>(pixel_repeat_log2);
  int64_t bits = pack_lead(layout.base) | layout.line_stride;
  if (request.groups > 1) bits |= tiling.channels * layout.channel_stride;
  bits |= int64_t{tiling.channels} * request.element_bytes;
  for (int axis = 0; axis < tiling.axes; ++axis) {
    const axis_step step = step_along(axis).by_lines(axis == 0 ? side : 1);
    bits |= layout.strides[axis] = step.stride;
    layout.repeats.set(axis, step.repeat_log2);
  }
  layout.has_vectors = layout.element_repeat_log2 == 0 && layout.spacing == request.element_bytes &&
                       bits % (int64_t{side} * request.element_bytes) == 0;
  return layout;
}

inline void make_records(const norm_request& request, const sample_layout& pixels, const pixel_parameters& parameters,
                         stage_set possible, patch_operand* records) {
  const pixel_tiling& tiling = parameters.tiling;
  records = fill_records(request, possible, records, [&](int which) {
    return make_patch_operand(request, tiling, origin_of(request, which), stride_bytes(request, which, 1),
                              [&](int axis) { return pixels.axes[axis].steps[which]; });
  });
  if ((parameters.needs.features & feature::sample_matrices) == 0) return;
  const auto add = [&](const auto& matrix) {
    auto* const base = const_cast<char*>(static_cast<const char*>(matrix.data));
    *records++ = make_patch_operand(request, tiling, base, request.element_bytes, [&](int axis) {
      int64_t stride = matrix.data == nullptr ? 0 : matrix.row_stride * request.element_bytes;
      while (axis > 0) stride *= pixels.axes[--axis].size;
      return axis_step{stride};
    });
  };
  for (const auto& matrix : request.channels.matrices) add(matrix);
  for (const auto& matrix : request.gradients.plane_sums) add(matrix);
}

/// Adds the caller's small arrays to what the plan has chosen.
inline void describe_small_arrays(const norm_request& request, const workspace& scratch, pixel_parameters& parameters) {
  parameters.needs = needs_by_pixel(request);
  parameters.sources = make_column_sources(request);
  if ((parameters.needs.features & feature::sample_matrices) == 0)
    parameters.shared_rows = static_cast<const matrix_sources&>(request.channels);
  parameters.mask = mask_of(request);
  parameters.conversion = request.conversion;
  parameters.join = static_cast<int>(request.join);
  parameters.saved = {request.statistics.mean, request.statistics.rstd};
  parameters.constants = make_domain_constants(request, parameters.tiling.channels);
  if (request.gradients.of_parameters()) parameters.pairs = reinterpret_cast<uint64_t*>(aligned_start(scratch));
}

inline void report_plan(const pixel_plan& plan, const patch_operand& x, plan_report& report) {
  const pixel_tiling& tiling = plan.parameters.tiling;
  report.schedule = schedule::block;
  report.tuned = x.has_vectors;
  report.variants = 1;
  report.workspace_bytes = static_cast<std::size_t>(plan.workspace_bytes);
  std::snprintf(report.text, sizeof report.text, "block pixels members=%d patches=%d blocks=%lld shared=%d",
                tiling.members, tiling.patches, printable(plan.shape.blocks), plan.shape.shared_bytes);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
