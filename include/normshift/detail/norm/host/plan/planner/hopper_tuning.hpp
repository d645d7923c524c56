// Fitted to sweeps of an H100 and an H200. `cmake --workflow --preset tune` records one, and rewrites the numbers.
// Other architectures use them too, until one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    12.18,     // dram_run_bytes
    43.28,     // split_sector_bytes
    641.7,     // late_sector_bytes
    70,        // cut_read_bytes
    200,       // cut_write_bytes
    0.6737,    // plane_run_share
    0.8489,    // short_plane_share
    1.83,      // line_run_share
    0.4365,    // whole_burst_share
    0.4102,    // one_wave_run_share
    36.38,     // mask_row_bytes
    99.14,     // late_mask_row_bytes
    0.5212,    // mask_read_share
    52.51,     // sm_bytes_per_ns
    16.92,     // sm_run_bytes
    0.6796,    // l2_share
    0.5207,    // l2_hit_share
    0.04382,   // long_walk_loss
    0.06772,   // refill_loss
    0.01116,   // stash_loss
    0.01251,   // uneven_team_loss
    3.519e-05, // polling_loss
    1.976,     // element_instructions
    9.168,     // activation_instructions
    25.91,     // step_instructions
    107.1,     // general_step_instructions
    13.8,      // residual_instructions
    190,       // line_instructions
    11.21,     // strided_tile_instructions
    240.7,     // tile_instructions
    581.1,     // column_instructions
    347,       // straddling_instructions
    113,       // column_sum_instructions
    0.1034,    // issue_ns
    1.268,     // instruction_ns
    1.167,     // last_instruction_ns
    547.5,     // load_ns
    40.69,     // line_load_ns
    1670,      // tile_ns
    46.77,     // barrier_warp_ns
    77.3,      // batch_ns
    113,       // cluster_block_ns
    1.4,       // cluster_message_ns
    980.8,     // message_trip_ns
    0.001586,  // message_read_ns
    400.7,     // team_doubling_ns
    13.6,      // warp_launch_ns
    500,       // grid_launch_ns
    1683,      // launch_ns
    665.4,     // grid_final_sum_ns
    0.01176,   // final_sum_pair_ns
    0.1775,    // overlap
    0.1377,    // grid_overlap
    0.6508,    // prefetched_stall_share
    0.06266,   // streaming_stall_share
    9.912,     // streaming_warp_ns
    1.436,     // streaming_tile_factor
    0.5361,    // streaming_column_share
    1.958,     // crossing_run_share
    0.9126,    // transposed_run_share
    0.03279,   // uneven_run_loss
    0.2614,    // lockstep_loss
    1.207,     // transposing_factor
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
