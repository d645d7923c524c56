// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 2.5e-07;
  double port = 1.43e-05;
  double dram_bytes_a_run = 4.39;
  double port_bytes_a_run = 2.48;
  double split_sector = 4.97;
  double split_line = 2.33;
  double short_run = 102;
  double plane_run = 0.465;
  double useful_l2 = 0.648; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.325;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 13.4;
  double activation = 13.7;
  double step = 148;
  double general_step = 158;
  double ragged_step = 225;
  double strided_step = 578;
  double tile = 556;
  double tile_column = 765;
  double fold = 873;
  double fold_item = 30.3;
  double moment_merge = 1.15; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 2.97e-05;
  double step_latency = 0.000427;
  double tile_latency = 3.31e-05;
  double load_latency = 0.174;

  // Microseconds for an exchange.
  double cluster = 0.0422;
  double cluster_block = 0.00245;
  double cluster_letter = 0.0212;
  double mailbox = 0.0694;
  double mailbox_level = 0.000415;
  double mailbox_letter = 0.0161;

  // Microseconds around the tiles.
  double launch = 2.7;
  double block_launch = 0.000162;
  double second_launch = 0.0583;
  double grid_block = 0.000951;
  double finish_in_grid = 1.84;
  double finish_kernel = 1.54;
  double finish_entry = 4.49e-06;
  double finish_depth = 0.0081;

  // How much of an incomplete wave, of a stall and of the arithmetic shows in the total.
  double wave_rounding = 0.749;
  double sm_rounding = 0.802;
  double cover = 0.127;
  double grid_cover = 0.0728;
  double exposed_stall = 22;
  double exposed_issue = 0.0179;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
