// Shift in channels-first. Within a plane, a shift is one distance in memory: each pack of the target is cut from two
// aligned packs of the source, and its border is blanked.
#pragma once

#include "operation.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Bits `first` to `end` - 1, of those that a pack has elements for.
template <class T>
NORMSHIFT_DEVICE uint32_t element_range(int first, int end) {
  return (~0U << clamped(first, 0, pack_elements<T>)) & ~(~0U << clamped(end, 0, pack_elements<T>));
}

/// All ones in each element whose bit is set.
template <class T>
NORMSHIFT_DEVICE pack_bits spread_bits(uint32_t bits) {
  pack_bits mask;
  unrolled<4>([&](int word) {
    if constexpr (sizeof(T) == 2) {
      const uint32_t pair = bits >> (2 * word) & 3U;
      mask.words[word] = (pair * 0x8001U & 0x10001U) * 0xffffU;
    } else {
      mask.words[word] = (bits >> (word * pack_elements<T> / 4) & 1U) != 0 ? ~0U : 0U;
    }
  });
  return mask;
}

/// Those of a move in shared memory, one for each part.
template <class Operation>
NORMSHIFT_DEVICE auto* norms_of(const shift_plane_plan& plan, const plane_move& move) {
  const auto number = static_cast<int>(&move - reinterpret_cast<const plane_move*>(shared_memory()));
  return reinterpret_cast<channel_norm<typename Operation::real>*>(shared_memory() + plan.norms_offset) +
         number * plan.parts;
}

template <class Operation>
NORMSHIFT_DEVICE void set_plane_move(const Operation& operation, const shift_plane_plan& plan, int plane,
                                     plane_move& target) {
  using element = typename Operation::element;
  const shift_geometry& geometry = operation.geometry;
  const division<int> inner = divide(plane, plan.outer_sizes[0]);
  const division<int> outer = divide(inner.quotient, plan.outer_sizes[1]);
  const auto along = [&](int axis) {
    if (plan.outer_axes[0] == axis) return inner.remainder;
    return plan.outer_axes[1] == axis ? outer.remainder : outer.quotient;
  };
  const auto start_in = [&](const shift_tensor& tensor, int depth) {
    return along(sample_axis) * tensor.strides[sample_axis] + along(channel_axis) * tensor.strides[channel_axis] +
           depth * tensor.strides[depth_axis];
  };

  const auto offset = operation.offsets(along(channel_axis));
  const int depth = along(depth_axis);
  const int64_t source_depth = depth + offset[0];
  const auto width = static_cast<int>(plan.width.value);
  const auto size = static_cast<int>(plan.plane.value);
  const int rows = static_cast<int>(offset[1]) * width;
  const auto columns = static_cast<int>(offset[2]);
  plane_move move;
  move.source = start_in(geometry.source, depth) + offset[0] * geometry.source.strides[depth_axis] + (rows + columns);
  move.target = start_in(geometry.target, depth);
  move.x = Operation::only_moves ? 0 : start_in(geometry.x, depth);
  move.first_kept = larger(0, -rows);
  move.end_kept = source_depth >= 0 && source_depth < geometry.sizes[depth_axis] ? smaller(size, size - rows) : 0;
  move.first_column = larger(0, -columns);
  move.end_column = smaller(width, width - columns);
  move.from_row_start = element_range<element>(move.first_column, move.end_column);
  NORMSHIFT_NO_UNROLL
  for (int filled = width; filled < pack_elements<element>; filled *= 2)
    move.from_row_start |= move.from_row_start << filled;
  target = move;
  if constexpr (Operation::normalises) {
    unrolled<shift_plane_plan::max_parts>([&](int part) {
      const int64_t sample = along(sample_axis) + part * plan.part_samples;
      if (part < plan.parts && sample < geometry.sizes[sample_axis])
        norms_of<Operation>(plan, target)[part] = operation.norm_of(sample, along(channel_axis));
    });
  }
}

/// One pack of the target, in each part of the batch that has it.
template <int MaxParts>
struct moved_packs {
  int parts;
  registers<pack_bits, MaxParts> values = {};
  pack_bits kept = {};
};

/// Adds the elements of one plane, for a pack that starts at `position` in it. That is negative if the pack starts in
/// the plane before. Reads only the aligned packs that hold one of those elements.
template <class Operation, int MaxParts>
NORMSHIFT_DEVICE void gather_plane(const Operation& operation, const shift_plane_plan& plan, const plane_move& move,
                                   int position, uint32_t kept_columns, moved_packs<MaxParts>& moved) {
  using T = typename Operation::element;
  const uint32_t wanted = kept_columns & element_range<T>(move.first_kept - position, move.end_kept - position);
  const pack_bits mask = spread_bits<T>(wanted);
  unrolled<4>([&](int word) { moved.kept.words[word] |= mask.words[word]; });
  const int64_t first = move.source + position;
  const auto lead = static_cast<uint32_t>(first) % pack_elements<T>;
  registers<pack_bits, MaxParts> low = {};
  registers<pack_bits, MaxParts> high = {};
  const char* source = operation.geometry.source.base + (first - lead) * int64_t{sizeof(T)};
  unrolled<MaxParts>([&](int part) {
    const uint32_t bits = part < moved.parts ? wanted << lead : 0;
    load_pack_if<0>(bits % (1U << pack_elements<T>), source, low[part]);
    load_pack_if<pack_bytes>(bits >> pack_elements<T>, source, high[part]);
    source += plan.source_part_bytes;
  });
  unrolled<MaxParts>([&](int part) {
    pack_bits pack = cut_pack<T>(low[part], high[part], lead * static_cast<uint32_t>(sizeof(T)));
    // A pack may hold two planes, which differ in their norm.
    if (Operation::normalises && part < moved.parts) {
      const auto norm = norms_of<Operation>(plan, move)[part];
      pack = operation.finish(pack, mask, 0, [&](int) { return norm; });
    }
    unrolled<4>([&](int word) { moved.values[part].words[word] |= pack.words[word] & mask.words[word]; });
  });
}

/// `index` counts elements from the start of the block's first plane.
template <int MaxParts, class Operation>
NORMSHIFT_DEVICE void shift_plane_packs(const Operation& operation, const shift_plane_plan& plan,
                                        const plane_move* moves, int index, int parts) {
  using element = typename Operation::element;
  const auto [plane, position] = divide(index, plan.plane);
  const plane_move& move = moves[plane];
  const int column = divide(position, plan.width).remainder;
  const int left_in_row = smaller(static_cast<int>(plan.width.value) - column, pack_elements<element>);
  const uint32_t kept_columns =
      element_range<element>(move.first_column - column, move.end_column - column) | move.from_row_start << left_in_row;

  moved_packs<MaxParts> moved{parts};
  gather_plane(operation, plan, move, position, kept_columns, moved);
  if (const int left = static_cast<int>(plan.plane.value) - position; left < pack_elements<element>) {
    const plane_move& next = moves[plane + 1];
    gather_plane(operation, plan, next, -left, next.from_row_start << left, moved);
  }
  auto target = static_cast<uint64_t>(move.target + position) * sizeof(element);
  auto x = static_cast<uint64_t>(move.x + position) * sizeof(element);
  unrolled<MaxParts>([&](int part) {
    const pack_bits& pack = moved.values[part];
    const auto no_norm = [](int) { return channel_norm<statistic_t<element>>{}; };
    if (part == 0 || part < parts)
      operation.store(target, Operation::normalises ? pack : operation.finish(pack, moved.kept, x, no_norm));
    target += plan.target_part_bytes;
    x += plan.x_part_bytes;
  });
}

template <class Operation>
NORMSHIFT_DEVICE void shift_planes(const Operation& operation, const shift_plane_plan& plan) {
  using element = typename Operation::element;
  constexpr int step_elements = shift_plane_plan::threads * pack_elements<element>;
  const int64_t start = int64_t{Operation::block_number()} * (plan.steps * step_elements);
  const auto length = static_cast<int>(smaller<int64_t>(plan.steps * step_elements, plan.elements - start));
  const int own = thread_index() * pack_elements<element>;
  const auto parts_at = [&](int index) { return plan.parts - (start + index < plan.last_part_elements ? 0 : 1); };

  // Most of what the block will read lies where it writes, so that can be on its way while the pattern is asked.
  if (plan.source_is_dense) {
    NORMSHIFT_NO_UNROLL
    for (int index = own; index < length; index += step_elements) {
      const char* const first = operation.geometry.source.base + (start + index) * int64_t{sizeof(element)};
      unrolled<shift_plane_plan::max_parts>([&](int part) {
        if (part < parts_at(index)) prefetch(first + part * plan.source_part_bytes);
      });
    }
  }

  const division<int64_t> first = divide(start, plan.wide_plane);
  const auto skipped = static_cast<int>(first.remainder);
  auto* const moves = reinterpret_cast<plane_move*>(shared_memory());
  NORMSHIFT_NO_UNROLL
  for (int plane = thread_index(); plane <= quotient(skipped + length - 1, plan.plane);
       plane += shift_plane_plan::threads) {
    set_plane_move(operation, plan, static_cast<int>(first.quotient) + plane, moves[plane]);
  }
  sync_block();

  if (plan.parts > 1) {
    if (own >= length) return;
    return shift_plane_packs<shift_plane_plan::max_parts>(operation, plan, moves, skipped + own, parts_at(own));
  }
  NORMSHIFT_NO_UNROLL
  for (int index = own; index < length; index += step_elements) {
    shift_plane_packs<1>(operation, plan, moves, skipped + index, 1);
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
