// Written by `cmake --workflow --preset tune`, from bench/results/sweep_h100.csv. Other architectures use it too, until
// one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    5.04,      // dram_run_bytes
    21.4,      // split_sector_bytes
    0.634,     // plane_run_share
    46,        // mask_row_bytes
    60.3,      // sm_bytes_per_ns
    13.9,      // sm_run_bytes
    0.47,      // l2_share
    0.227,     // l2_hit_share
    0.18,      // long_walk_loss
    0.158,     // refill_loss
    0.0405,    // large_block_loss
    4,         // element_instructions
    8.39,      // activation_instructions
    42.5,      // general_step_instructions
    198,       // strided_step_instructions
    262,       // tile_instructions
    298,       // column_instructions
    864,       // straddling_instructions
    93.8,      // column_sum_instructions
    0.126,     // issue_ns
    1.73,      // instruction_ns
    562,       // load_ns
    1390,      // tile_ns
    414,       // batch_ns
    84.1,      // cluster_block_ns
    2.52,      // cluster_message_ns
    608,       // message_trip_ns
    449,       // poll_ns
    363,       // team_doubling_ns
    49.8,      // warp_launch_ns
    2620,      // launch_ns
    828,       // grid_final_sum_ns
    0.00382,   // final_sum_pair_ns
    0.58,      // overlap
    0.126,     // grid_overlap
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
