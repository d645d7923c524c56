// Shift for any strides. A block copies a box of the source and its halo to shared memory in whole packs, and then
// writes the box of the target an element a thread, in the order in which that lies in memory.
//
// Each pitch in shared memory leaves the same remainder by 16 as its stride in the source. So wherever a run starts,
// the aligned packs around it land on aligned places.
#pragma once

#include "operation.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct shift_box {
  registers<int64_t, max_rank> start;
  registers<int, max_rank> sizes;
  registers<int, max_rank> margin; ///< From the first staged element to the first of the box.

  NORMSHIFT_DEVICE shift_box(const shift_geometry& geometry, const shift_box_plan& plan, int64_t index) {
    const auto take = [&](int axis) {
      const box_axis& along = plan.axes[axis];
      const int64_t size = geometry.sizes[axis];
      int64_t box = index;
      if (axis != sample_axis) {
        const division<int64_t> split =
            along.boxes.value == 1 ? division<int64_t>{index, 0} : divide(index, along.boxes);
        box = split.remainder, index = split.quotient;
      }
      start[axis] = box * along.size;
      sizes[axis] = static_cast<int>(smaller<int64_t>(along.size, size - start[axis]));
      margin[axis] = static_cast<int>(start[axis] - clamped<int64_t>(start[axis] - along.halo, 0, size - along.staged));
    };
    take(channel_axis), take(width_axis), take(height_axis), take(depth_axis), take(sample_axis);
  }

  /// In elements.
  NORMSHIFT_DEVICE int64_t start_in(const shift_tensor& tensor, bool staged = false) const {
    int64_t sum = 0;
    unrolled<max_rank>([&](int axis) { sum += (start[axis] - (staged ? margin[axis] : 0)) * tensor.strides[axis]; });
    return sum;
  }
};

/// Returns where in shared memory the box starts.
template <class T>
NORMSHIFT_DEVICE int stage_box(const shift_geometry& geometry, const shift_box_plan& plan, const shift_box& box) {
  const char* const source = geometry.source.base;
  const int64_t first = box.start_in(geometry.source, true) * int64_t{sizeof(T)};
  int place = static_cast<int>(reinterpret_cast<std::uintptr_t>(source + first) % pack_bytes);
  const uint32_t shared = shared_base_address();
  NORMSHIFT_NO_UNROLL
  for (int item = thread_index(); item < plan.packs; item += shift_box_plan::threads) {
    auto [run, pack] = divide(item, plan.run_packs);
    int64_t from = first;
    int to = place;
    NORMSHIFT_UNROLL_IF_CONSTANT
    for (int axis = 0; axis < max_rank - 1 && axis < plan.run_axis_count; ++axis) {
      const run_axis& along = plan.run_axes[axis];
      const division<int> at = divide(run, along.size);
      from += at.remainder * along.stride, to += at.remainder * along.pitch, run = at.quotient;
    }
    const int skipped = pack * pack_bytes - (to & (pack_bytes - 1));
    if (skipped >= plan.run_bytes) continue;
    from += skipped, to += skipped;
    if (from >= 0 && from + pack_bytes <= plan.source_bytes) {
      copy_pack_async(shared + static_cast<uint32_t>(to), source + from, make_cache_policy(false));
      continue;
    }
    // A pack that reaches past either end of the tensor.
    NORMSHIFT_NO_UNROLL
    for (int byte = 0; byte < pack_bytes; byte += sizeof(T)) {
      if (from + byte >= 0 && from + byte < plan.source_bytes)
        *reinterpret_cast<T*>(shared_memory() + to + byte) = *reinterpret_cast<const T*>(source + from + byte);
    }
  }
  commit_copies();
  unrolled<max_rank>([&](int axis) { place += box.margin[axis] * plan.axes[axis].pitch; });
  return place;
}

template <class Operation>
NORMSHIFT_DEVICE box_move make_box_move(const Operation& operation, const shift_box_plan& plan, const shift_box& box,
                                        int channel) {
  const shift_geometry& geometry = operation.geometry;
  const auto offset = operation.offsets(box.start[channel_axis] + channel);
  registers<std::uint16_t, max_spatial_axes> first, count;
  int64_t in_source = 0;
  int64_t in_shared = 0;
  bool staged = true;
  unrolled<max_spatial_axes>([&](int i) {
    const int axis = depth_axis + i;
    const box_axis& along = plan.axes[axis];
    const int64_t from = box.start[axis] + offset[i];
    first[i] = static_cast<std::uint16_t>(clamped<int64_t>(-from, 0, box.sizes[axis]));
    count[i] = static_cast<std::uint16_t>(clamped<int64_t>(geometry.sizes[axis] - from, 0, box.sizes[axis]) - first[i]);
    in_source += offset[i] * geometry.source.strides[axis];
    in_shared += offset[i] * along.pitch;
    staged &= along.staged == geometry.sizes[axis] || (offset[i] >= -along.halo && offset[i] <= along.halo);
  });
  const int64_t distance = staged ? in_shared : in_source * int64_t{sizeof(typename Operation::element)} + 1;
  return {distance, first[1], count[0] == 0 ? count[0] : count[1], first[2], count[2]};
}

template <class Operation>
NORMSHIFT_DEVICE void write_box(const Operation& operation, const shift_box_plan& plan, const shift_box& box,
                                const box_move* moves, int staged_start) {
  using element = typename Operation::element;
  const shift_geometry& geometry = operation.geometry;
  const bool repeats_rows = plan.repeat_axis == height_axis;
  const int repeats = repeats_rows ? box.sizes[height_axis] : box.sizes[sample_axis];
  const auto step_in = [&](const shift_tensor& tensor) { return element_of(tensor.strides, plan.repeat_axis); };
  element* const target_start = reinterpret_cast<element*>(geometry.target.base) + box.start_in(geometry.target);
  const int64_t x_start = box.start_in(geometry.x);
  NORMSHIFT_NO_UNROLL
  for (int item = thread_index(); item < plan.spread; item += shift_box_plan::threads) {
    const division<int> inner = divide(item, plan.spread_sizes[0]);
    const division<int> outer = divide(inner.quotient, plan.spread_sizes[1]);
    const auto along = [&](int axis) {
      if (plan.spread_axes[0] == axis) return inner.remainder;
      return plan.spread_axes[1] == axis ? outer.remainder : outer.quotient;
    };
    const int channel = along(channel_axis), row = along(height_axis), column = along(width_axis);
    if (channel >= box.sizes[channel_axis] || row >= box.sizes[height_axis] || column >= box.sizes[width_axis])
      continue;
    const auto place_in = [&](const shift_tensor& tensor) {
      const auto term = [&](int index, int axis) { return static_cast<uint32_t>(index) * tensor.strides[axis]; };
      return term(channel, channel_axis) + term(row, height_axis) + term(column, width_axis);
    };

    // The repeats that are not border.
    const box_move move = moves[channel];
    const int first = repeats_rows ? move.first_row : 0;
    int count = repeats_rows ? move.rows : (is_index(row - move.first_row, move.rows) ? repeats : 0);
    count = is_index(column - move.first_column, move.columns) ? count : 0;

    element* target = target_start + place_in(geometry.target);
    int64_t x = x_start + place_in(geometry.x);
    const auto norm_at = [&](int sample) {
      return operation.norm_of(box.start[sample_axis] + sample, box.start[channel_axis] + channel);
    };
    auto norm = norm_at(0);
    const auto write = [&](int repeat, const char* base, auto offset) {
      if (Operation::normalises && !repeats_rows && geometry.norm.sample_statistics != 0) norm = norm_at(repeat);
      const bool kept = is_index(repeat - first, count);
      *target = kept ? operation.finish(*reinterpret_cast<const element*>(base + offset), x, norm) : narrow<element>(0);
      target += step_in(geometry.target);
      x += step_in(geometry.x);
    };
    int repeat = 0;
    if (move.distance % 2 == 0) {
      constexpr int batch = Operation::only_moves ? 4 : 1;
      const int pitch = element_of(plan.axes, plan.repeat_axis).pitch;
      int from = staged_start + static_cast<int>(move.distance) + channel * plan.axes[channel_axis].pitch +
                 row * plan.axes[height_axis].pitch + column * plan.axes[width_axis].pitch;
      const auto write_staged = [&](int i) { write(repeat + i, shared_memory(), from), from += pitch; };
      NORMSHIFT_NO_UNROLL
      for (; batch > 1 && repeat + batch <= repeats; repeat += batch) unrolled<batch>(write_staged);
      NORMSHIFT_NO_UNROLL
      for (; repeat < repeats; ++repeat) write_staged(0);
    } else {
      constexpr int64_t bytes = sizeof(element);
      const int64_t from = (box.start_in(geometry.source) + place_in(geometry.source)) * bytes + move.distance - 1;
      NORMSHIFT_NO_UNROLL
      for (; repeat < repeats; ++repeat)
        write(repeat, geometry.source.base, from + repeat * step_in(geometry.source) * bytes);
    }
  }
}

template <class Operation>
NORMSHIFT_DEVICE void shift_boxes(const Operation& operation, const shift_box_plan& plan) {
  prefetch_head(plan.head);
  auto* const moves = reinterpret_cast<box_move*>(shared_memory() + plan.moves_offset);
  NORMSHIFT_NO_UNROLL
  for (int64_t index = block_index(); index < plan.boxes; index += grid_blocks()) {
    if (index >= grid_blocks()) sync_block();
    const shift_box box(operation.geometry, plan, index);
    const int staged_start = stage_box<typename Operation::element>(operation.geometry, plan, box);
    // The pattern is asked while the box is on its way.
    NORMSHIFT_NO_UNROLL
    for (int channel = thread_index(); channel < box.sizes[channel_axis]; channel += shift_box_plan::threads)
      moves[channel] = make_box_move(operation, plan, box, channel);
    wait_for_copies<0>();
    sync_block();
    write_box(operation, plan, box, moves, staged_start);
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
