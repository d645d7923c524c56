// The parameters of the kernel for small groups, and its plan in words.
#pragma once

#include "../plan/small_groups.hpp"
#include "tile_parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline group_tiling make_group_tiling(const norm_request& request, const small_group_plan& plan) {
  group_tiling tiling;
  tiling.tile_groups = make_divisor<uint32_t>(plan.tile_groups);
  tiling.group_tiles = make_divisor<uint32_t>(plan.group_tiles);
  tiling.tile_samples = plan.tile_samples;
  tiling.sample_statistics = static_cast<int>(request.groups);
  tiling.groups = tiling.sample_statistics * plan.group.blocks;
  tiling.steps = plan.steps;
  tiling.last_samples = request.x().sizes[0] - (plan.steps - 1) * plan.step_samples();
  tiling.step_samples = plan.step_samples();
  tiling.step_statistics = plan.step_samples() * request.groups;
  return tiling;
}

inline void describe_members(const group_shape& group, int line_elements, small_group_parameters& parameters) {
  group_members& members = parameters.members;
  members.count = static_cast<int>(group.members);
  members.warp_groups = group.warp_groups();
  members.levels = ceil_log2(group.lanes);
  members.merging_levels = group.merging_levels();
  members.all_warps = group.all_warps();
  members.blocks = make_divisor<uint32_t>(group.blocks);
  members.lanes = make_divisor<uint32_t>(group.lanes);
  members.warps = make_divisor<uint32_t>(group.warps);
  members.axes = group.axis_count;
  members.line_axis = group.line_axis;
  members.line_axis_elements = static_cast<int>(group.axes[group.line_axis].size);

  group_numbering& numbering = parameters.numbering;
  numbering.period = make_divisor<uint32_t>(group.channel_period);
  numbering.channels = make_divisor<uint32_t>(group.channels);
  numbering.plane = make_divisor<uint32_t>(group.elements / group.channels);
  int inner_elements = 1;
  for (int axis = 0; axis < group.axis_count; ++axis) {
    const int member_elements = axis == group.line_axis ? line_elements : 1;
    members.sizes[axis] = make_divisor<uint32_t>(ceil_div(group.axes[axis].size, member_elements));
    numbering.strides[axis] = inner_elements * member_elements;
    if (axis == group.line_axis) numbering.spacing = inner_elements;
    inner_elements *= static_cast<int>(group.axes[axis].size);
  }
}

inline void describe_stages(const norm_request& request, const small_group_plan& plan,
                            small_group_parameters& parameters) {
  parameters.matrices = static_cast<const matrix_sources&>(request.channels);
  parameters.mask = mask_of(request);
  parameters.conversion = request.conversion;
  parameters.join = static_cast<int>(request.join);
  std::copy_n(request.gradients.plane_sums, plane_sum_kinds, parameters.plane_sums);
  parameters.plane_terms = plan.plane_terms;
  parameters.plane_pitch = plan.plane_pitch;
  const int64_t outputs = plan.group.channels * plan.tile_groups * plan.tile_samples;
  parameters.plane_subwarp_log2 =
      subwarp_job(plan.threads, outputs, plan.group.elements / plan.group.channels, 2).subwarp_log2;
}

inline small_group_parameters make_parameters(const norm_request& request, const small_group_plan& plan,
                                              const workspace& scratch) {
  const group_shape& group = plan.group;
  small_group_parameters parameters;
  parameters.x_head = head_of(request, x_operand);
  parameters.dy_head = head_of(request, dy_operand);
  parameters.needs = plan.needs;
  parameters.tiling = make_group_tiling(request, plan);
  describe_members(group, pack_bytes / request.element_bytes, parameters);
  parameters.sources = make_column_sources(request);
  parameters.saved = {request.statistics.mean, request.statistics.rstd};
  parameters.constants = make_domain_constants(request, group.elements * group.blocks);
  const auto elements = static_cast<double>(group.elements * group.blocks);
  parameters.elements = make_real_constant(elements, request.element_bytes);
  parameters.element_weight = make_real_constant(1 / elements, request.element_bytes);
  parameters.staging = plan.staging;
  parameters.partials_bytes = plan.staging / 2;
  parameters.mbarriers = plan.mbarriers;
  parameters.channel_subwarp_log2 = subwarp_job(plan.threads, plan.tile_groups * group.channels,
                                                plan.tile_samples * group.elements / group.channels, 2)
                                        .subwarp_log2;
  if (plan.workspace_bytes > 0) parameters.pairs = reinterpret_cast<uint64_t*>(aligned_start(scratch));
  describe_stages(request, plan, parameters);
  return parameters;
}

inline void make_records(const norm_request& request, const small_group_plan& plan, stage_set possible,
                         group_operand* records) {
  fill_records(request, possible, records, [&](int which) {
    group_operand record = make_group_operand(request, plan.group, which);
    record.step_stride = plan.step_samples() * record.sample_stride;
    return record;
  });
}

inline void report_plan(const small_group_plan& plan, plan_report& report) {
  const bool has_cluster = plan.group.blocks > 1;
  report.schedule = has_cluster ? schedule::cluster : schedule::block;
  report.tuned = true;
  report.workspace_bytes = static_cast<std::size_t>(plan.workspace_bytes);
  std::snprintf(
      report.text, sizeof report.text,
      "%s small_groups members=%lld warps=%d line_axis=%d tile=%dx%d threads=%d blocks=%lld steps=%d shared=%d",
      has_cluster ? "cluster" : "block", printable(plan.group.members), plan.group.all_warps(), plan.group.line_axis,
      plan.tile_samples, plan.tile_groups, plan.threads, printable(plan.blocks()), plan.steps, plan.shared_bytes);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
