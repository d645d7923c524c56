// The numbers of the cost model. One set serves an architecture: the device's own DRAM bandwidth, SMs, shared memory
// and L2 scale it.
#pragma once

#include "../../../../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct tuning {
  // Memory. A run is bytes that follow each other in memory, and that one tile reads in one step.
  double dram_run_bytes;      ///< What a run costs DRAM beyond its own bytes.
  double split_sector_bytes;  ///< More for one that shares a sector with another tile, and half that for a line.
  double late_sector_bytes;   ///< For a sector that is written in part, and whose rest comes in another wave.
  double cut_read_bytes;      ///< For a strided tile that ends inside a sector of an input's aligned rows.
  double cut_write_bytes;     ///< The same for the result's.
  double plane_run_share;     ///< Of those costs, for a run down a plane: the next step goes on where it ended.
  double short_plane_share;   ///< The same where a step takes whole planes that are not aligned.
  double line_run_share;      ///< The same for single elements across the columns.
  double whole_burst_share;   ///< The same for a multiple of the 64 bytes that DRAM moves at a time.
  double one_wave_run_share;  ///< The same in DRAM if all tiles are under way at once, and so read their runs together.
  double mask_row_bytes;      ///< To write a row's few bytes of the ReLU mask.
  double late_mask_row_bytes; ///< The same if the rest of the row comes in another wave.
  double mask_read_share;     ///< Of those two, to read them.
  double sm_bytes_per_ns;     ///< Between L2 and one SM.
  double sm_run_bytes;        ///< What a run costs there.
  double l2_share;            ///< The part of L2 that keeps data for a second read.
  double l2_hit_share;        ///< What such a read costs, against one from DRAM.

  // DRAM time that is lost, as a share, when the SMs drift apart and no longer read neighbouring addresses.
  double long_walk_loss; ///< In a grid, or with long tiles.
  double refill_loss;    ///< With nothing to reduce, if a thread's loads are not all in flight at once.
  double stash_loss;     ///< With a stash, whose few threads stop to fill and to drain it.

  // The same for the time of the walks, if a grid has several blocks on an SM.
  double uneven_team_loss; ///< Each time a team doubles: it waits for the block whose neighbours are the busiest.
  double polling_loss;     ///< For each message that a spare block polls there, to take the final sums.

  // Instructions of one thread.
  double element_instructions;      ///< For an element in one walk of forward. Backward takes twice as many.
  double activation_instructions;   ///< For an element, unless the activation is ReLU or none.
  double step_instructions;         ///< For a step of one walk.
  double general_step_instructions; ///< More in the general build, and again for ragged planes or gaps.
  double residual_instructions;     ///< More for a residual or its gradient, with the ReLU mask.
  double line_instructions;         ///< More for each line that the strided walker loads or stores.
  double strided_tile_instructions; ///< More for its tiles.
  double tile_instructions;         ///< To start on a tile and reduce it.
  double column_instructions;       ///< To prepare a column's coefficients.
  double straddling_instructions;   ///< To split a thread's columns between domains.
  double column_sum_instructions;   ///< To sum a column for dgamma and dbeta.

  // Nanoseconds.
  double issue_ns;            ///< For an SM to issue a warp's instruction.
  double instruction_ns;      ///< For a warp's next instruction to be ready.
  double last_instruction_ns; ///< For one that follows a thread's last load, with nothing to reduce.
  double load_ns;             ///< For a load to come back.
  double line_load_ns;        ///< For a line, which L2 has been asked for.
  double tile_ns;             ///< From a tile's start to its first data, and from its last store to its end.
  double barrier_warp_ns;     ///< For each warp of a block, at the barriers between its walks.
  double batch_ns;            ///< To merge a batch of partials from shared memory.
  double cluster_block_ns;    ///< For each block of a cluster.
  double cluster_message_ns;  ///< For each message that a block of a cluster sends.
  double message_trip_ns;     ///< For a message to cross L2.
  double message_read_ns;     ///< For each message that any block of the wave reads.
  double team_doubling_ns;    ///< To wait for the slowest block, each time a team doubles.
  double warp_launch_ns;      ///< To start a warp on an SM.
  double grid_launch_ns;      ///< More for a grid, with the launch that blanks its workspace.
  double launch_ns;           ///< For a second launch.
  double grid_final_sum_ns;   ///< For final sums that wait until a grid's tiles are done.
  double final_sum_pair_ns;   ///< For each pair that they read.

  // How much of a tile's stalls each further block on its SM hides.
  double overlap;      ///< Against one that runs all the while.
  double grid_overlap; ///< Less in a grid, whose blocks keep in step.

  double prefetched_stall_share; ///< What is left of them in a grid, which asks L2 for its next tile meanwhile.

  // A tile with nothing to reduce only streams.
  double streaming_stall_share;  ///< What is left of its stalls after the first wave.
  double streaming_warp_ns;      ///< For each of its warps, at its one barrier.
  double streaming_tile_factor;  ///< Its instructions to start, over `tile_instructions`.
  double streaming_column_share; ///< Of `column_instructions`.

  // The transposing walker.
  double crossing_run_share;   ///< Of what a run costs, for one across the columns,
  double transposed_run_share; ///< and for one down a transposed operand.
  double uneven_run_loss;      ///< Of the walks' time, if the latter is no power of two.
  double lockstep_loss;        ///< The same for a block that has an SM to itself, which idles at each step's barriers.
  double transposing_factor;   ///< The instructions of its steps, over the columns walker's.
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
