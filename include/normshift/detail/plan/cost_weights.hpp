// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 1.89e-07;
  double port = 1.14e-05;
  double dram_bytes_a_run = 10.2;
  double port_bytes_a_run = 13;
  double split_sector = 1.69;
  double split_line = 0.922;
  double short_run = 8.23;
  double plane_run = 0.852;

  // Memory: the steps at which a tile pays half of what a long one does, that price, and the price of a cut-up mask.
  double short_tile = 2.46;
  double short_applying_tile = 3.43;
  double long_tile = 0.568;
  double long_applying_tile = 0.397;
  double small_tensor = 6.11e+07; ///< The bytes at which a tile that only applies pays half of that.
  double refill = 0.327;          ///< What it pays if its loads are not all in flight at once.
  double mask_write = 5.03;
  double mask_read = 0.479;

  double useful_l2 = 0.309; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.219;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 6.93;
  double activation = 13.9;
  double double_element = 10.3; ///< Against a narrower one.
  double step = 53.2;
  double general_step = 84.8;
  double ragged_step = 79.3;
  double strided_step = 521;
  double tile = 1720;
  double general_tile = 50.5;
  double ragged_tile = 1010;
  double tile_column = 559;
  double straddling_unit = 1550;
  double applying_tile = 835;
  double applying_column = 353;
  double column_sums = 112;
  double moment_merge = 1.23; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 2.9e-05;
  double step_latency = 0.00107;
  double tile_latency = 4.54e-05;
  double tile_warp_latency = 9.04e-07;
  double load_latency = 0.0571;
  double strided_latency = 0.236;

  // Microseconds for the folds and the exchange.
  double domain_fold = 0.0105;
  double warp_fold = 0.742; ///< Against a batch.
  double column_fold = 0.00122;
  double shuffle_level = 0.303; ///< Against a batch.
  double cluster = 0.00235;
  double cluster_block = 0.00781;
  double cluster_traffic = 0.000162;
  double cluster_letter = 0.000604;
  double mailbox = 0.0063;
  double relay = 0.187;
  double mailbox_level = 0.000405;
  double mailbox_letter = 0.0624;
  double mailbox_traffic = 4.25e-07;

  // Microseconds around the tiles.
  double launch = 0.176;
  double block_launch = 0.000254;
  double warp_launch = 0.0667;
  double cluster_launch = 0.0401;
  double grid_launch = 0.0816;
  double second_launch = 0.0758;
  double grid_block = 0.00138;
  double finish_beside = 0.237;
  double finish_in_grid = 1.17;
  double finish_kernel = 2.16;
  double finish_entry = 2.33e-06;
  double finish_depth = 0.0093;
  double fusion = 0.772;

  // How much of a stall and of the arithmetic shows in the total.
  double cover = 0.379;
  double grid_cover = 0.0201;
  double exposed_stall = 12.8;
  double exposed_applying_stall = 13.9;
  double exposed_issue = 0.404;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
