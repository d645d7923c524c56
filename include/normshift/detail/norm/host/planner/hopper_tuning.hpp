// Written by `cmake --workflow --preset tune`, from bench/results/sweep_h100.csv. Other architectures use it too, until
// one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    11,        // dram_run_bytes
    32,        // split_sector_bytes
    160,       // late_sector_bytes
    0.8618,    // plane_run_share
    1.061,     // short_plane_share
    2.658,     // line_run_share
    0.6,       // whole_burst_share
    0.6,       // one_wave_run_share
    40,        // mask_row_bytes
    85,        // late_mask_row_bytes
    50.12,     // sm_bytes_per_ns
    13.14,     // sm_run_bytes
    0.3614,    // l2_share
    0.06577,   // l2_hit_share
    0.1015,    // long_walk_loss
    0.11,      // refill_loss
    1.854,     // element_instructions
    4.863,     // activation_instructions
    38.41,     // step_instructions
    66.37,     // general_step_instructions
    131.1,     // line_instructions
    217.8,     // strided_tile_instructions
    387.6,     // tile_instructions
    349.5,     // column_instructions
    1133,      // straddling_instructions
    85.24,     // column_sum_instructions
    0.1259,    // issue_ns
    2.01,      // instruction_ns
    1.5,       // last_instruction_ns
    822.9,     // load_ns
    439.2,     // line_load_ns
    560.7,     // tile_ns
    53.71,     // barrier_warp_ns
    79.66,     // batch_ns
    106.9,     // cluster_block_ns
    2.402,     // cluster_message_ns
    611.3,     // message_trip_ns
    0.002355,  // message_read_ns
    519.5,     // team_doubling_ns
    48.48,     // warp_launch_ns
    120,       // grid_launch_ns
    1675,      // launch_ns
    733.8,     // grid_final_sum_ns
    0.005532,  // final_sum_pair_ns
    0.6941,    // overlap
    0.04097,   // grid_overlap
    0.6,       // prefetched_stall_share
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
