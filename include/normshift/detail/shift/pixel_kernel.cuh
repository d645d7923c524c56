// Shift in channels-last, where the channels of one pack may each read a different pixel. A tile and its halo go to
// shared memory in whole packs, and each pack of the target is put together from there.
#pragma once

#include "pixel_tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A pack is gathered in pieces of one element, or of half an element for `double`.
template <class T>
struct pack_pieces {
  using bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, uint32_t>;
  static constexpr int bytes = sizeof(bits);
  static constexpr int count = pack_bytes / bytes;
  static constexpr int per_word = count / 4;

  NORMSHIFT_DEVICE static void insert(pack_bits& pack, int piece, uint32_t value) {
    pack.words[piece / per_word] |= value << (piece % per_word * 16);
  }
  NORMSHIFT_DEVICE static int element_of(int piece) { return piece * bytes / static_cast<int>(sizeof(T)); }
};

template <class T>
NORMSHIFT_DEVICE void stage_source(const pixel_tile<T>& tile) {
  const shift_pixel_plan& plan = tile.plan;
  const uint32_t own_slot = shared_base_address() + static_cast<uint32_t>(tile.unit()) * pack_bytes;
  registers<int, max_spatial_axes> origin;
  unrolled<max_spatial_axes>([&](int axis) { origin[axis] = tile.corner[axis] - plan.halo[axis]; });
  tile.for_each_pixel(plan.staged, origin, [&](int pixel, const box_place& place) {
    const char* source = tile.geometry.source.base + tile.bytes_to(tile.geometry.source, origin, place);
    if (plan.stages) {
      copy_pack_async(own_slot + (static_cast<uint32_t>(pixel) * pack_bytes << plan.lanes_log2), source,
                      make_cache_policy(false));
    } else {
      prefetch(source);
    }
  });
  commit_copies();
}

template <class Operation, class T>
NORMSHIFT_DEVICE channel_move make_channel_move(const Operation& operation, const pixel_tile<T>& tile, int channel) {
  const auto offset = operation.offsets(int64_t{tile.first_pack} * pack_elements<T> + channel);
  channel_move move = {0, {}, 0, tile.plan.stages};
  registers<int, max_spatial_axes> source_corner;
  registers<int, max_spatial_axes> staged_steps;
  unrolled<max_spatial_axes>([&](int axis) {
    const auto steps = static_cast<int>(offset[axis]);
    const int halo = tile.plan.halo[axis];
    source_corner[axis] = tile.corner[axis] + steps;
    staged_steps[axis] = clamped(steps, -max_box_side, max_box_side) + halo;
    move.source_bytes += offset[axis] * tile.geometry.source.strides[depth_axis + axis] * int64_t{sizeof(T)};
    move.staged &= tile.plan.tiles[axis].value == 1 || (steps >= -halo && steps <= halo);
  });
  move.kept = make_window(tile.geometry, source_corner);
  move.staged_bytes = tile.staged_bytes(0, staged_steps);
  return move;
}

/// Writes each of the thread's packs as `gather(place, moved, kept)` fills it in.
template <class Operation, class T, class Gather>
NORMSHIFT_DEVICE void write_packs(const Operation& operation, const pixel_tile<T>& tile, Gather gather) {
  tile.for_each_pixel(tile.plan.tile, tile.corner, [&](int /*pixel*/, const box_place& place) {
    pack_bits moved = {};
    pack_bits kept = {};
    gather(place, moved, kept);
    operation.store(tile.bytes_to(tile.geometry.target, tile.corner, place),
                    tile.bytes_to(tile.geometry.x, tile.corner, place), moved, kept);
  });
}

/// Moves word i of a pack to place (i + turn) % 4.
NORMSHIFT_DEVICE pack_bits rotate_words(const pack_bits& pack, int turn) {
  pack_bits by_one;
  pack_bits rotated;
  unrolled<4>([&](int i) { by_one.words[i] = (turn & 1) != 0 ? pack.words[(i + 3) % 4] : pack.words[i]; });
  unrolled<4>([&](int i) { rotated.words[i] = (turn & 2) != 0 ? by_one.words[(i + 2) % 4] : by_one.words[i]; });
  return rotated;
}

/// Packs lie four banks apart, so each quarter of a warp starts at a different word, and no two meet in a bank.
template <class Operation, class T>
NORMSHIFT_DEVICE void shift_from_shared(const Operation& operation, const pixel_tile<T>& tile,
                                        const channel_move* own) {
  using pieces = pack_pieces<T>;
  const int turn = thread_index() / 8 % 4;
  registers<box_window, pieces::count> windows;
  registers<const char*, pieces::count> sources;
  unrolled<pieces::count>([&](int i) {
    const int piece = (i + turn * pieces::per_word) % pieces::count;
    const channel_move& move = own[pieces::element_of(piece)];
    windows[i] = move.kept;
    sources[i] = shared_memory() + (move.staged_bytes + tile.unit() * pack_bytes + piece * pieces::bytes);
  });
  write_packs(operation, tile, [&](const box_place& place, pack_bits& moved, pack_bits& kept) {
    const int pixel_bytes = tile.staged_bytes(place.sample, place.along);
    unrolled<pieces::count>([&](int i) {
      const bool inside = contains(windows[i], place.packed());
      pieces::insert(moved, i, inside ? *reinterpret_cast<const typename pieces::bits*>(sources[i] + pixel_bytes) : 0);
      pieces::insert(kept, i, inside ? typename pieces::bits(~0U) : 0);
    });
    moved = rotate_words(moved, turn);
    kept = rotate_words(kept, turn);
  });
}

/// For a pack whose channels move together, and for channels that the halo does not reach.
template <class Operation, class T>
NORMSHIFT_DEVICE void shift_from_global(const Operation& operation, const pixel_tile<T>& tile,
                                        const channel_move* own) {
  using pieces = pack_pieces<T>;
  const channel_move first = own[0];
  bool together = true;
  unrolled<pack_elements<T>>([&](int i) {
    together &= own[i].source_bytes == first.source_bytes && own[i].kept.above == first.kept.above &&
                own[i].kept.below == first.kept.below;
  });
  write_packs(operation, tile, [&](const box_place& place, pack_bits& moved, pack_bits& kept) {
    const char* source = tile.geometry.source.base + tile.bytes_to(tile.geometry.source, tile.corner, place);
    if (together) {
      if (!contains(first.kept, place.packed())) return;
      moved = load_pack(source + first.source_bytes);
      kept = {{~0U, ~0U, ~0U, ~0U}};
      return;
    }
    unrolled<pieces::count>([&](int i) {
      const channel_move& move = own[pieces::element_of(i)];
      const bool inside = contains(move.kept, place.packed());
      pieces::insert(moved, i,
                     inside ? reinterpret_cast<const typename pieces::bits*>(source + move.source_bytes)[i] : 0);
      pieces::insert(kept, i, inside ? typename pieces::bits(~0U) : 0);
    });
  });
}

NORMSHIFT_BEGIN_LAUNCHERS

template <class Operation>
NORMSHIFT_KERNEL(2 * max_pixel_threads)
void shift_pixel_kernel(const NORMSHIFT_GRID_CONSTANT shift_kernel_arguments<Operation, shift_pixel_plan> arguments) {
  using element = typename Operation::element;
  const Operation& operation = arguments.operation;
  const pixel_tile<element> tile(operation.geometry, arguments.plan);
  stage_source(tile);

  auto* const moves = reinterpret_cast<channel_move*>(shared_memory() + arguments.plan.moves_offset);
  if (thread_index() < tile.packs * pack_elements<element>)
    moves[thread_index()] = make_channel_move(operation, tile, thread_index());
  wait_for_copies<0>();
  sync_block();
  if (tile.unit() >= tile.packs) return;

  const channel_move* own = moves + tile.unit() * pack_elements<element>;
  bool staged = true;
  unrolled<pack_elements<element>>([&](int i) { staged &= own[i].staged; });
  if (staged) {
    shift_from_shared(operation, tile, own);
  } else {
    shift_from_global(operation, tile, own);
  }
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
