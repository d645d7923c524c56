// The numbers of the cost model. `normshift_fit` fits them to a sweep over plans, and prints this struct's values.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 2.41e-07;
  double port = 7.81e-06;
  double dram_bytes_a_run = 5.44;
  double port_bytes_a_run = 7.85;
  double split_sector = 4.42;
  double split_line = 2.24;
  double short_run = 71.6;
  double plane_run = 0.488;
  double useful_l2 = 0.411; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.342;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 9.45;
  double activation = 6.89;
  double step = 53.3;
  double general_step = 70.7;
  double ragged_step = 107;
  double strided_step = 30;
  double tile = 147;
  double tile_column = 196;
  double fold = 182;
  double fold_item = 7.79;
  double moment_merge = 1.16; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 0.000103;
  double step_latency = 0.000823;
  double tile_latency = 0.000325;
  double load_latency = 0.192;

  // Microseconds for an exchange.
  double cluster = 0.109;
  double cluster_block = 0.00556;
  double cluster_letter = 0.0563;
  double mailbox = 0.183;
  double mailbox_level = 0.00204;
  double mailbox_letter = 0.0418;

  // Microseconds around the tiles.
  double launch = 2.52;
  double block_launch = 0.000185;
  double second_launch = 0.162;
  double grid_block = 0.000947;
  double finish_in_grid = 1.77;
  double finish_kernel = 1.32;
  double finish_entry = 3.7e-06;
  double finish_depth = 0.00668;

  // How much of an incomplete wave, of a stall and of the arithmetic shows in the total.
  double wave_rounding = 0.752;
  double sm_rounding = 0.706;
  double cover = 0.145;
  double grid_cover = 0.0882;
  double exposed_stall = 8.18;
  double exposed_issue = 0.0366;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
