// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 1.79e-07;
  double port = 8.04e-06;
  double dram_bytes_a_run = 3.02;
  double port_bytes_a_run = 4.26;
  double split_sector = 10;
  double split_line = 2.1;
  double short_run = 178;
  double plane_run = 0.504;
  double short_tile = 4.58;
  double short_applying_tile = 6.3;
  double long_tile = 0.693;
  double long_applying_tile = 0.885;
  double mask_write = 4.57;
  double mask_read = 0.786;
  double useful_l2 = 0.286; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.213;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 15.6;
  double activation = 18.1;
  double step = 137;
  double general_step = 96.3;
  double ragged_step = 140;
  double strided_step = 592;
  double tile = 712;
  double tile_column = 292;
  double fold = 339;
  double fold_item = 20;
  double applying_tile = 708;
  double applying_column = 327;
  double one_domain_tile = 503;
  double one_domain_column = 430;
  double column_sums = 108;
  double moment_merge = 1.23; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 4.39e-05;
  double step_latency = 0.000423;
  double tile_latency = 5.65e-05;
  double tile_warp_latency = 7.98e-07;
  double load_latency = 0.258;
  double strided_latency = 0.333;

  // Microseconds for an exchange.
  double cluster = 0.0426;
  double cluster_block = 0.00495;
  double cluster_letter = 0.0104;
  double one_domain_cluster = 0.0148;
  double mailbox = 0.0338;
  double mailbox_level = 0.000539;
  double mailbox_letter = 0.00579;
  double mailbox_traffic = 2.14e-07;

  // Microseconds around the tiles.
  double launch = 0.773;
  double block_launch = 0.000266;
  double second_launch = 0.0737;
  double grid_block = 0.00176;
  double finish_in_grid = 2.73;
  double finish_kernel = 1.47;
  double finish_entry = 4.39e-06;
  double finish_depth = 0.0131;

  // How much of an incomplete wave, of a stall and of the arithmetic shows in the total.
  double wave_rounding = 1.1;
  double sm_rounding = 1.76;
  double cover = 0.241;
  double grid_cover = 0.0528;
  double exposed_stall = 29.1;
  double exposed_issue = 0.173;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
