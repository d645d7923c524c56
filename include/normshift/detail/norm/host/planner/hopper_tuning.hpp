// Written by `cmake --workflow --preset tune`, from the sweeps of an H100 and an H200 in bench/results. Other
// architectures use it too, until one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    8.988,     // dram_run_bytes
    39.59,     // split_sector_bytes
    462.5,     // late_sector_bytes
    0.8477,    // plane_run_share
    0.8024,    // short_plane_share
    1.45,      // line_run_share
    0.4348,    // whole_burst_share
    0.6981,    // one_wave_run_share
    45.64,     // mask_row_bytes
    138.6,     // late_mask_row_bytes
    59.28,     // sm_bytes_per_ns
    17.83,     // sm_run_bytes
    0.4182,    // l2_share
    0.4065,    // l2_hit_share
    0.01193,   // long_walk_loss
    0.06145,   // refill_loss
    0.05955,   // stash_loss
    0.01679,   // uneven_team_loss
    4.563e-05, // polling_loss
    3.73,      // element_instructions
    4.543,     // activation_instructions
    39.47,     // step_instructions
    78.28,     // general_step_instructions
    44.56,     // residual_instructions
    123,       // line_instructions
    23.87,     // strided_tile_instructions
    340.3,     // tile_instructions
    381.8,     // column_instructions
    472.2,     // straddling_instructions
    99.31,     // column_sum_instructions
    0.1075,    // issue_ns
    1.587,     // instruction_ns
    0.584,     // last_instruction_ns
    265.6,     // load_ns
    95.43,     // line_load_ns
    1478,      // tile_ns
    57.58,     // barrier_warp_ns
    67.39,     // batch_ns
    126.9,     // cluster_block_ns
    1.992,     // cluster_message_ns
    864.3,     // message_trip_ns
    0.0009545, // message_read_ns
    475.8,     // team_doubling_ns
    16.71,     // warp_launch_ns
    132.7,     // grid_launch_ns
    1623,      // launch_ns
    439.4,     // grid_final_sum_ns
    0.003197,  // final_sum_pair_ns
    0.2263,    // overlap
    0.01187,   // grid_overlap
    0.5943,    // prefetched_stall_share
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
