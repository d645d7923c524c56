// How the blocks of a grid get their work done whether or not they all run at once.
//
// A grid is sized to fit the device, and its blocks wait for each other's messages. But another stream's kernel may
// hold some SMs, even until this one has ended, as NCCL's can. So each block answers a roll call when it starts, and
// makes sure that all have before it waits for a message. If one runs out of patience, it calls the roll off for all.
//
// The blocks that do run then take the work of all in *turns*, in three rounds, each of which has a turn for every
// block: to send its partials, to write its results, and to take its final sums. A turn waits only for earlier turns,
// which running blocks have already taken. The same code adds the same numbers in the same order, so no bit changes.
//
// A block that starts late has by then taken its first walk, which only writes again what is there already. That does
// not hold in place, so with `feature::in_place` a block makes sure of the others before that walk.
#pragma once

#include "../tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

class roll_call {
public:
  NORMSHIFT_DEVICE explicit roll_call(const norm_parameters& parameters)
      : messages_(parameters.messages), patience_(parameters.patience) {}

  /// By the whole block, as early as it can. Its next barrier shows that the workspace is blank.
  NORMSHIFT_DEVICE void answer() const {
    if (!leads()) return;
    wait_for_previous_kernel();
    count(&counters()->present);
  }

  /// Whether all the blocks are running. Every block is told the same. The whole block must call.
  NORMSHIFT_DEVICE bool all_are_present() const {
    int present = 0;
    if (leads()) {
      int* const roll = &counters()->present;
      present = load_relaxed(roll) + 1;
      NORMSHIFT_NO_UNROLL
      for (int polls = 0; present < grid_blocks(); ++polls) {
        keep_waiting(pause);
        // The swap fails if another block has answered meanwhile, so a full roll is never called off.
        present =
            1 + (polls < rarely_read(patience_) ? load_relaxed(roll) : compare_and_swap(roll, present - 1, called_off));
      }
    }
    return any_in_block(present == grid_blocks());
  }

  /// Ends the block's turn, if it had one, and waits until it may begin the next. The whole block must call.
  NORMSHIFT_DEVICE block_turn next_turn(turn_kind ended) const {
    auto* const shared_turn = reinterpret_cast<block_turn*>(shared_memory());
    wait_for_copies<0>();
    sync_block();
    if (leads()) {
      if (ended != turn_kind::own) count(&counters()->ended_turns);
      int block = count(&counters()->taken_turns);
      int round = 0;
      for (; round < rounds && block >= grid_blocks(); ++round) block -= grid_blocks();
      while (round < rounds && load_relaxed(&counters()->ended_turns) + 1 < round * grid_blocks()) keep_waiting(pause);
      *shared_turn = {static_cast<turn_kind>(static_cast<int>(turn_kind::sends) + round), block};
    }
    sync_block();
    const auto next = bit_cast<block_turn>(same_in_warp(bit_cast<int>(*shared_turn)));
    sync_block();
    return next;
  }

private:
  static constexpr int rounds = 3;
  static constexpr int called_off = 1 << 30;
  static constexpr unsigned pause = 100;

  /// Asked anew each time, which spares the general builds a register.
  NORMSHIFT_DEVICE static bool leads() { return hidden_from_optimiser(thread_index()) == 0; }

  /// Returns the count before this one.
  NORMSHIFT_DEVICE static int count(int* counter) { return fetch_and_add(counter, 1) + 1; }

  NORMSHIFT_DEVICE grid_counters* counters() const { return reinterpret_cast<grid_counters*>(messages_) - 1; }

  uint64_t* const& messages_;
  const int& patience_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
