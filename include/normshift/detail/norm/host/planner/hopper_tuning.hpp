// Written by `cmake --workflow --preset tune`, from bench/results/sweep_h100.csv. Other architectures use it too, until
// one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    5.629,     // dram_run_bytes
    31.52,     // split_sector_bytes
    0.5691,    // plane_run_share
    47.88,     // mask_row_bytes
    51.67,     // sm_bytes_per_ns
    15.55,     // sm_run_bytes
    0.3636,    // l2_share
    0.1128,    // l2_hit_share
    0.1219,    // long_walk_loss
    0.1087,    // refill_loss
    0.9204,    // element_instructions
    7.267,     // activation_instructions
    53.13,     // step_instructions
    37.37,     // general_step_instructions
    252.4,     // strided_step_instructions
    298.5,     // tile_instructions
    340.7,     // column_instructions
    1055,      // straddling_instructions
    68.06,     // column_sum_instructions
    0.1323,    // issue_ns
    1.896,     // instruction_ns
    658.4,     // load_ns
    500.5,     // tile_ns
    49.91,     // barrier_warp_ns
    189.2,     // batch_ns
    100.5,     // cluster_block_ns
    2.629,     // cluster_message_ns
    705,       // message_trip_ns
    0.001366,  // message_read_ns
    524.1,     // team_doubling_ns
    54.07,     // warp_launch_ns
    1937,      // launch_ns
    772,       // grid_final_sum_ns
    0.006866,  // final_sum_pair_ns
    0.6878,    // overlap
    0.03122,   // grid_overlap
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
