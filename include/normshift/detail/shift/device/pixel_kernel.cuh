// Shift in channels-last, where the channels of one pack may each read a different pixel. A tile and its halo go to
// shared memory in whole packs, and each pack of the target is put together from there.
#pragma once

#include "pixel_column.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A pack is gathered in pieces of one element, or of half an element for `double`.
template <class T>
struct pack_pieces {
  using bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, uint32_t>;
  static constexpr int bytes = sizeof(bits);
  static constexpr int count = pack_bytes / bytes;
  static constexpr int per_word = count / 4;
  static constexpr uint32_t ones = ~0U >> (32 - 8 * bytes);

  NORMSHIFT_DEVICE static void insert(pack_bits& pack, int piece, uint32_t value) {
    pack.words[piece / per_word] |= value << (piece % per_word * 16);
  }
  NORMSHIFT_DEVICE static int element_of(int piece) { return piece * bytes / static_cast<int>(sizeof(T)); }
};

/// Without staging, most of what the thread will read still lies where it writes, and can be on its way to L2.
NORMSHIFT_DEVICE void start_reading(const char* source, const pixel_column& own) {
  const shift_pixel_plan& plan = own.plan;
  const uint32_t top_slot = shared_base_address() + static_cast<uint32_t>(own.slot);
  if (own.reads && plan.stages) {
    own.for_each_row(plan.rows.halo, [&](int row) {
      copy_pack_async(top_slot + static_cast<uint32_t>((row - own.top) * own.row_bytes()),
                      source + own.bytes_to(plan.source, row), make_cache_policy(false));
    });
  } else if (own.reads) {
    own.for_each_row(0, [&](int row) { prefetch(source + own.bytes_to(plan.source, row)); });
  }
  commit_copies();
}

template <class Operation>
NORMSHIFT_DEVICE channel_move make_channel_move(const Operation& operation, const shift_pixel_plan& plan,
                                                int64_t channel) {
  const auto offset = operation.offsets(channel);
  const auto rows = static_cast<int>(plan.transposed ? offset[2] : offset[1]);
  const auto columns = static_cast<int>(plan.transposed ? offset[1] : offset[2]);
  const auto within_halo = [](const pixel_axis& axis, int steps) {
    return axis.tiles.value == 1 || (steps >= -axis.halo && steps <= axis.halo);
  };
  const bool staged =
      plan.stages && offset[0] == 0 && within_halo(plan.rows, rows) && within_halo(plan.columns, columns);
  return {static_cast<int>(offset[0]), rows, columns, staged ? 1 : 0};
}

/// The operation, for the channels of one thread's packs.
template <class Operation>
class pack_writer {
public:
  using element = typename Operation::element;

  NORMSHIFT_DEVICE pack_writer(const Operation& operation, const pixel_column& own) : operation_(operation), own_(own) {
    const int64_t first = int64_t{own.first_pack + own.chunk_pack} * pack_elements<element>;
    if (own.writes)
      unrolled<pack_elements<element>>([&](int i) { norms_[i] = operation.norm_of(own.sample, first + i); });
  }

  NORMSHIFT_DEVICE const char* source() const { return operation_.geometry.source.base; }

  NORMSHIFT_DEVICE void write(int row, const pack_bits& moved, const pack_bits& kept) const {
    operation_.store(own_.bytes_to(own_.plan.target, row),
                     operation_.finish(moved, kept, own_.bytes_to(own_.plan.x, row), [&](int i) { return norms_[i]; }));
  }

private:
  const Operation& operation_;
  const pixel_column& own_;
  registers<channel_norm<statistic_t<element>>, pack_elements<element>> norms_ = {};
};

/// Writes each of the thread's packs as `gather(row, moved, kept)` fills it in.
template <class Operation, class Gather>
NORMSHIFT_DEVICE void write_packs(const pack_writer<Operation>& writer, const pixel_column& own, Gather gather) {
  own.for_each_row(0, [&](int row) {
    pack_bits moved = {};
    pack_bits kept = {};
    gather(row, moved, kept);
    writer.write(row, moved, kept);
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

/// Where each piece of a thread's packs comes from in the staged tile. Packs lie four banks apart, so each quarter of
/// a warp starts at a different word, and no two threads meet in a bank.
template <class T>
class staged_gather {
public:
  NORMSHIFT_DEVICE staged_gather(const pixel_column& own, const channel_move* moves) : own_(own) {
    unrolled<pieces::count>([&](int i) {
      const int piece = (i + turn() * pieces::per_word) % pieces::count;
      const channel_move move = moves[pieces::element_of(piece)];
      const int steps =
          move.staged != 0 ? move.rows * static_cast<int>(own.plan.staged_columns.value) + move.columns : 0;
      rows_[i] = own.rows_moved(move);
      slots_[i] = own.slot + steps * own.pixel_bytes() + piece * pieces::bytes;
      reaches_ &= move.staged != 0;
    });
  }

  NORMSHIFT_DEVICE bool reaches_all() const { return reaches_; }

  NORMSHIFT_DEVICE void operator()(int row, pack_bits& moved, pack_bits& kept) const {
    const char* const line = shared_memory() + (row - own_.top) * own_.row_bytes();
    unrolled<pieces::count>([&](int i) {
      const bool inside = is_index(row + rows_[i], own_.plan.rows.size);
      pieces::insert(moved, i, inside ? *reinterpret_cast<const typename pieces::bits*>(line + slots_[i]) : 0);
      pieces::insert(kept, i, inside ? pieces::ones : 0);
    });
    moved = rotate_words(moved, turn());
    kept = rotate_words(kept, turn());
  }

private:
  using pieces = pack_pieces<T>;
  NORMSHIFT_DEVICE static int turn() { return thread_index() >> 3 & 3; }

  const pixel_column& own_;
  registers<int, pieces::count> rows_;
  registers<int, pieces::count> slots_;
  bool reaches_ = true;
};

template <class Operation>
NORMSHIFT_DEVICE void shift_whole_packs(const pack_writer<Operation>& writer, const pixel_column& own,
                                        const channel_move& move) {
  constexpr int batch = 4; // Loads in flight together.
  const shift_pixel_plan& plan = own.plan;
  const int end = smaller(own.top + plan.rows.tile, plan.rows.size);
  const auto is_kept = [&](int row) { return row < end && is_index(row + own.rows_moved(move), plan.rows.size); };
  NORMSHIFT_NO_UNROLL
  for (int first = own.top + own.down; first < end; first += batch * own.row_step()) {
    registers<pack_bits, batch> moved = {};
    unrolled<batch>([&](int i) {
      const int row = first + i * own.row_step();
      if (is_kept(row)) moved[i] = load_pack(writer.source() + own.bytes_to(plan.source, row, move));
    });
    unrolled<batch>([&](int i) {
      const int row = first + i * own.row_step();
      const uint32_t kept = is_kept(row) ? ~0U : 0U;
      if (row < end) writer.write(row, moved[i], {{kept, kept, kept, kept}});
    });
  }
}

/// For a pack whose channels move together, and for channels that the halo does not reach.
template <class Operation>
NORMSHIFT_DEVICE void shift_from_global(const pack_writer<Operation>& writer, const pixel_column& own,
                                        const channel_move* moves) {
  using pieces = pack_pieces<typename Operation::element>;
  const char* const source = writer.source();
  const channel_move first = moves[0];
  bool together = true;
  unrolled<pack_elements<typename Operation::element>>([&](int i) {
    together &= moves[i].depth == first.depth && moves[i].rows == first.rows && moves[i].columns == first.columns;
  });
  if (together) return shift_whole_packs(writer, own, first);
  write_packs(writer, own, [&](int row, pack_bits& moved, pack_bits& kept) {
    unrolled<pieces::count>([&](int i) {
      const channel_move move = moves[pieces::element_of(i)];
      const bool inside = is_index(row + own.rows_moved(move), own.plan.rows.size);
      const uint64_t bytes = own.bytes_to(own.plan.source, row, move);
      pieces::insert(moved, i, inside ? reinterpret_cast<const typename pieces::bits*>(source + bytes)[i] : 0);
      pieces::insert(kept, i, inside ? pieces::ones : 0);
    });
  });
}

template <class Operation>
NORMSHIFT_DEVICE void shift_pixels(const Operation& operation, const shift_pixel_plan& plan) {
  using element = typename Operation::element;
  const pixel_column own(plan);
  start_reading(operation.geometry.source.base, own);

  // The pattern is asked, and each thread gets ready, while the pixels are on their way.
  const pack_writer<Operation> writer(operation, own);
  auto* const moves = reinterpret_cast<channel_move*>(shared_memory() + plan.moves_offset);
  NORMSHIFT_NO_UNROLL
  for (int channel = thread_index(); channel < own.packs * pack_elements<element>; channel += block_threads()) {
    moves[channel] = make_channel_move(operation, plan, int64_t{own.first_pack} * pack_elements<element> + channel);
  }
  sync_block();
  const channel_move* const own_moves = moves + (own.reads ? own.chunk_pack : 0) * pack_elements<element>;
  if (plan.stages) {
    const staged_gather<element> gather(own, own_moves);
    wait_for_copies<0>();
    sync_block();
    if (own.writes && gather.reaches_all()) return write_packs(writer, own, gather);
  }
  if (own.writes) shift_from_global(writer, own, own_moves);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
