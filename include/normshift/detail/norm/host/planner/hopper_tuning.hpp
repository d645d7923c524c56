// Written by `cmake --workflow --preset tune`, from bench/results/sweep_h100.csv. Other architectures use it too, until
// one has been measured.
#pragma once

#include "tuning.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

// clang-format off
inline constexpr tuning hopper_tuning = {
    6.062,     // dram_run_bytes
    29.73,     // split_sector_bytes
    0.5,       // plane_run_share
    42.13,     // mask_row_bytes
    83.26,     // sm_bytes_per_ns
    25.43,     // sm_run_bytes
    0.3709,    // l2_share
    0.1937,    // l2_hit_share
    0.1439,    // long_walk_loss
    0.1246,    // refill_loss
    1.319,     // element_instructions
    10.78,     // activation_instructions
    27.5,      // step_instructions
    55.46,     // general_step_instructions
    245,       // strided_step_instructions
    205,       // tile_instructions
    349.5,     // column_instructions
    928.2,     // straddling_instructions
    62,        // column_sum_instructions
    0.1296,    // issue_ns
    1.578,     // instruction_ns
    758,       // load_ns
    739.9,     // tile_ns
    37.4,      // barrier_warp_ns
    338.1,     // batch_ns
    134,       // cluster_block_ns
    1.904,     // cluster_message_ns
    798.2,     // message_trip_ns
    0.0005593, // message_read_ns
    504.3,     // team_doubling_ns
    53.46,     // warp_launch_ns
    2426,      // launch_ns
    921.3,     // grid_final_sum_ns
    0.007391,  // final_sum_pair_ns
    0.6856,    // overlap
    0.04113,   // grid_overlap
};
// clang-format on

} // namespace detail
NORMSHIFT_END_NAMESPACE
