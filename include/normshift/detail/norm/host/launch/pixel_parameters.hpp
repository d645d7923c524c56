// The parameters of the kernel for statistics by pixel, and its plan in words.
#pragma once

#include "../plan/pixels.hpp"
#include "small_arrays.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline patch_operand make_patch_operand(const norm_request& request, const sample_layout& pixels,
                                        const pixel_tiling& tiling, int which) {
  const int side = patch_side(request.element_bytes);
  patch_operand layout;
  layout.base = base_of(request, which);
  layout.channel_stride = stride_bytes(request, which, 1);
  layout.step_stride = layout.channel_stride * side * tiling.members;
  const int64_t pixel_stride = pixels.axes[0].strides[which];
  layout.along_pixels = pixel_stride == request.element_bytes;
  layout.line_stride = layout.along_pixels ? layout.channel_stride : pixel_stride;
  layout.spacing = layout.along_pixels ? pixel_stride : layout.channel_stride;
  int64_t bits = pack_lead(layout.base) | layout.line_stride;
  if (request.groups > 1) bits |= tiling.channels * layout.channel_stride;
  bits |= int64_t{tiling.channels} * request.element_bytes;
  for (int axis = 0; axis < pixels.count; ++axis)
    bits |= layout.strides[axis] = pixels.axes[axis].strides[which] * (axis == 0 ? side : 1);
  layout.has_vectors = layout.spacing == request.element_bytes && bits % (int64_t{side} * request.element_bytes) == 0;
  return layout;
}

/// Adds the caller's tensors and arrays to what the plan has chosen.
inline void describe_operands(const norm_request& request, const sample_layout& pixels, const workspace& scratch,
                              pixel_parameters& parameters) {
  const pixel_tiling& tiling = parameters.tiling;
  parameters.needs = needs_of_request(request) | needs_of_gradients(request);
  parameters.sources = make_column_sources(request);
  parameters.bias = request.channels.bias.data;
  parameters.saved = {request.statistics.mean, request.statistics.rstd};
  parameters.constants = make_domain_constants(request, tiling.channels);
  for (int which = 0; which < operand_count; ++which) {
    if (request.touches(which)) parameters.operands[which] = make_patch_operand(request, pixels, tiling, which);
  }
  if (request.gradients.of_parameters()) parameters.pairs = reinterpret_cast<uint64_t*>(aligned_start(scratch));
}

inline void report_plan(const pixel_plan& plan, plan_report& report) {
  const pixel_tiling& tiling = plan.parameters.tiling;
  report.schedule = schedule::block;
  report.tuned = plan.parameters.operands[x_operand].has_vectors;
  report.variants = 1;
  report.workspace_bytes = static_cast<std::size_t>(plan.workspace_bytes);
  std::snprintf(report.text, sizeof report.text, "block pixels members=%d patches=%d blocks=%lld shared=%d",
                tiling.members, tiling.patches, printable(plan.shape.blocks), plan.shape.shared_bytes);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
