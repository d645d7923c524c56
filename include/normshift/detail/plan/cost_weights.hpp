// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 1.93e-07;
  double port = 9.6e-06;
  double dram_bytes_a_run = 9.97;
  double port_bytes_a_run = 18.7;
  double split_sector = 1.74;
  double split_line = 0.914;
  double short_run = 8.74;
  double plane_run = 0.87;

  // Memory: the steps at which a tile pays half of what a long one does, that price, and the price of a cut-up mask.
  double short_tile = 2.52;
  double short_applying_tile = 5.99;
  double long_tile = 0.536;
  double long_applying_tile = 0.507;
  double small_tensor = 53600000; ///< The bytes at which a tile that only applies pays half of that.
  double refill = 0.304;          ///< What it pays if its loads are not all in flight at once.
  double mask_write = 5.16;
  double mask_read = 0.433;

  double useful_l2 = 0.296; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.234;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 6.53;
  double activation = 12.3;
  double double_element = 10.1; ///< Against a narrower one.
  double step = 44.9;
  double general_step = 71.8;
  double ragged_step = 50.5;
  double strided_step = 471;
  double tile = 1510;
  double general_tile = 62.4;
  double ragged_tile = 500;
  double tile_column = 450;
  double straddling_unit = 1170;
  double applying_tile = 821;
  double applying_column = 337;
  double column_sums = 84.8;
  double moment_merge = 1.28; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 3.19e-05;
  double step_latency = 0.00118;
  double tile_latency = 5.09e-05;
  double tile_warp_latency = 1.01e-06;
  double load_latency = 0.0628;
  double strided_latency = 0.22;

  // Microseconds for the folds and the exchange.
  double domain_fold = 0.00755;
  double warp_fold = 0.705; ///< Against a batch.
  double column_fold = 0.00153;
  double shuffle_level = 0.339; ///< Against a batch.
  double cluster = 0.00209;
  double cluster_block = 0.00683;
  double cluster_traffic = 0.000149;
  double cluster_letter = 0.000638;
  double mailbox = 0.00722;
  double relay = 0.16;
  double mailbox_level = 0.000402;
  double mailbox_letter = 0.0483;
  double mailbox_traffic = 3.61e-07;

  // Microseconds around the tiles.
  double launch = 0.176;
  double block_launch = 0.00021;
  double warp_launch = 0.065;
  double cluster_launch = 0.034;
  double grid_launch = 0.0745;
  double second_launch = 0.0795;
  double grid_block = 0.00148;
  double finish_beside = 0.272;
  double finish_in_grid = 1.21;
  double finish_kernel = 2.08;
  double finish_entry = 2.71e-06;
  double finish_depth = 0.0127;
  double fusion = 0.864;

  // How much of a stall and of the arithmetic shows in the total.
  double cover = 0.359;
  double grid_cover = 0.019;
  double exposed_stall = 14.8;
  double exposed_applying_stall = 12.7;
  double exposed_issue = 0.436;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
