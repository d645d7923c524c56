// Shift in channels-first. The planes are laid end to end, and each block takes a piece of that line. A batch is cut
// into parts that all move alike, so the line holds only the first, and a thread repeats each move in the others.
#pragma once

#include "../../core/device_limits.hpp"
#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline bool lies_end_to_end(const shift_geometry& geometry, const shift_tensor& tensor, const int (&outer_axes)[3]) {
  int64_t stride = geometry.sizes[height_axis] * geometry.sizes[width_axis];
  for (const int axis : outer_axes) {
    if (geometry.sizes[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= geometry.sizes[axis];
  }
  return true;
}

inline bool suits_plane_kernel(const shift_request& request, const shift_geometry& geometry) {
  const int64_t pack = pack_bytes / request.element_bytes;
  const int64_t height = geometry.sizes[height_axis];
  const int64_t width = geometry.sizes[width_axis];
  const int64_t elements = element_count(request.source.desc);
  if (height * width < pack || height * width > int32_limit / 2 || elements % pack != 0) return false;
  if ((std::max)(elements / pack / shift_plane_plan::threads, elements / (height * width)) >= int32_limit) return false;

  int outer_axes[3] = {depth_axis, channel_axis, sample_axis};
  sort_by_stride(geometry.target, outer_axes);
  return geometry.all_tensors([&](const shift_tensor& tensor) {
    const bool dense_planes =
        (width == 1 || tensor.strides[width_axis] == 1) && (height == 1 || tensor.strides[height_axis] == width);
    const bool whole_packs = height * width % pack == 0 && tensor.strides[sample_axis] % pack == 0 &&
                             tensor.strides[channel_axis] % pack == 0 && tensor.strides[depth_axis] % pack == 0;
    return is_pack_aligned(tensor.base) && dense_planes &&
           (whole_packs || lies_end_to_end(geometry, tensor, outer_axes));
  });
}

/// Parts need samples that lie one after another, and that each start a pack.
inline void split_batch(const shift_geometry& geometry, int element_bytes, int64_t wanted, shift_plane_plan& plan) {
  const int64_t samples = geometry.sizes[sample_axis];
  const int64_t sample_elements = plan.elements / samples;
  const bool splits = plan.outer_axes[2] == sample_axis && sample_elements * element_bytes % pack_bytes == 0;
  const int64_t part_samples = splits ? ceil_div(samples, wanted) : samples;
  plan.parts = static_cast<int>(ceil_div(samples, part_samples));
  plan.last_part_elements = plan.elements - (plan.parts - 1) * part_samples * sample_elements;
  plan.elements = part_samples * sample_elements;
  if (plan.parts == 1) return;
  plan.part_samples = part_samples;
  const auto bytes_in = [&](const shift_tensor& tensor) {
    return part_samples * tensor.strides[sample_axis] * element_bytes;
  };
  plan.source_part_bytes = bytes_in(geometry.source);
  plan.target_part_bytes = static_cast<uint64_t>(bytes_in(geometry.target));
  plan.x_part_bytes = static_cast<uint64_t>(bytes_in(geometry.x));
}

inline shift_plane_plan plan_plane_shift(const shift_request& request, const shift_geometry& geometry,
                                         const device_limits& device) {
  const int64_t plane = geometry.sizes[height_axis] * geometry.sizes[width_axis];
  const int64_t step_elements = shift_plane_plan::threads * pack_bytes / request.element_bytes;
  shift_plane_plan plan;
  plan.elements = element_count(request.source.desc);
  plan.wide_plane = make_divisor<uint64_t>(plane);
  plan.plane = make_divisor<uint32_t>(plane);
  plan.width = make_divisor<uint32_t>(geometry.sizes[width_axis]);
  sort_by_stride(geometry.target, plan.outer_axes);
  for (int i = 0; i < 2; ++i) plan.outer_sizes[i] = make_divisor<uint32_t>(geometry.sizes[plan.outer_axes[i]]);
  plan.source_is_dense = lies_end_to_end(geometry, geometry.source, plan.outer_axes);

  // More packs a thread spread the cost of working out a move, so long as every SM still gets several blocks. Where
  // no pack spans two planes that cost is low, and two parts gain 1% on four.
  const int64_t packs = ceil_div(plan.elements, step_elements * device.sms * 3);
  const int64_t most_parts = plane * request.element_bytes % pack_bytes == 0 ? 2 : shift_plane_plan::max_parts;
  split_batch(geometry, request.element_bytes, (std::min)(packs, most_parts), plan);
  const int64_t plane_a_thread = plane * shift_plane_plan::threads / step_elements;
  if (plan.parts == 1) plan.steps = static_cast<int>(std::min<int64_t>({3, packs, plane_a_thread}));
  plan.blocks = ceil_div(plan.elements, plan.steps * step_elements);
  const auto moves = static_cast<int>(plan.steps * step_elements / plane + 2);
  const int norms = geometry.norm.mean == nullptr ? 0 : moves * plan.parts;
  plan.norms_offset = moves * static_cast<int>(sizeof(plane_move));
  plan.shared_bytes = plan.norms_offset + norms * static_cast<int>(sizeof(channel_norm<double>));
  return plan;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
