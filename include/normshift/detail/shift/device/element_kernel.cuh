// Shift for any strides: a thread for each element, in the order in which the target lies in memory.
#pragma once

#include "operation.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Operation>
NORMSHIFT_DEVICE void shift_element(const Operation& operation, const shift_element_plan& plan, int64_t index) {
  using element = typename Operation::element;
  const shift_geometry& geometry = operation.geometry;
  registers<int64_t, max_rank> at = {};
  unrolled<max_rank>([&](int i) {
    if (plan.sizes[i].value == 1) return;
    const division<int64_t> split = divide(index, plan.sizes[i]);
    unrolled<max_rank>([&](int axis) { at[axis] = plan.axes[i] == axis ? split.remainder : at[axis]; });
    index = split.quotient;
  });
  const auto index_in = [](const shift_tensor& tensor, const registers<int64_t, max_rank>& place) {
    int64_t sum = 0;
    unrolled<max_rank>([&](int axis) { sum += place[axis] * tensor.strides[axis]; });
    return sum;
  };

  const auto offset = operation.offsets(at[channel_axis]);
  registers<int64_t, max_rank> from = at;
  bool inside = true;
  unrolled<max_spatial_axes>([&](int axis) {
    from[depth_axis + axis] += offset[axis];
    inside &= from[depth_axis + axis] >= 0 && from[depth_axis + axis] < geometry.sizes[depth_axis + axis];
  });
  auto result = narrow<element>(0);
  if (inside) {
    const auto* source = reinterpret_cast<const element*>(geometry.source.base);
    result = operation.finish(source[index_in(geometry.source, from)], index_in(geometry.x, at));
  }
  reinterpret_cast<element*>(geometry.target.base)[index_in(geometry.target, at)] = result;
}

NORMSHIFT_BEGIN_LAUNCHERS

template <class Operation>
NORMSHIFT_KERNEL(shift_element_plan::threads)
void shift_element_kernel(
    const NORMSHIFT_GRID_CONSTANT shift_kernel_arguments<Operation, shift_element_plan> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS)
    for_each_in_grid(arguments.plan.elements,
                     [&](int64_t index) { shift_element(arguments.operation, arguments.plan, index); });
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
