// Written by `cmake --workflow --preset tune`, from bench/results/sweep_h100.csv. Other architectures use it too, until
// one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    14.73,     // dram_run_bytes
    37.36,     // split_sector_bytes
    155.6,     // late_sector_bytes
    0.649,     // plane_run_share
    1.051,     // short_plane_share
    2.047,     // line_run_share
    0.3704,    // whole_burst_share
    0.5495,    // one_wave_run_share
    32.74,     // mask_row_bytes
    82.3,      // late_mask_row_bytes
    46.97,     // sm_bytes_per_ns
    20.35,     // sm_run_bytes
    0.426,     // l2_share
    0.2276,    // l2_hit_share
    0.02627,   // long_walk_loss
    0.1483,    // refill_loss
    3.532,     // element_instructions
    2.922,     // activation_instructions
    38.24,     // step_instructions
    69.51,     // general_step_instructions
    117.9,     // line_instructions
    126.4,     // strided_tile_instructions
    462.7,     // tile_instructions
    252.8,     // column_instructions
    830.1,     // straddling_instructions
    58.02,     // column_sum_instructions
    0.1157,    // issue_ns
    1.74,      // instruction_ns
    1.11,      // last_instruction_ns
    475.3,     // load_ns
    339.6,     // line_load_ns
    1244,      // tile_ns
    53.01,     // barrier_warp_ns
    49.34,     // batch_ns
    112.8,     // cluster_block_ns
    2.167,     // cluster_message_ns
    829.7,     // message_trip_ns
    0.001331,  // message_read_ns
    608.3,     // team_doubling_ns
    24.08,     // warp_launch_ns
    151.5,     // grid_launch_ns
    1682,      // launch_ns
    322.8,     // grid_final_sum_ns
    0.00185,   // final_sum_pair_ns
    0.3048,    // overlap
    0.01565,   // grid_overlap
    0.5207,    // prefetched_stall_share
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
