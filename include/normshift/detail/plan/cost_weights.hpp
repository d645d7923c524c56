// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 2e-07;
  double port = 1.19e-05;
  double dram_bytes_a_run = 10.5;
  double port_bytes_a_run = 12.2;
  double split_sector = 1.68;
  double split_line = 0.89;
  double short_run = 8.89;
  double plane_run = 0.79;

  // Memory: the steps at which a tile pays half of what a long one does, that price, and the price of a cut-up mask.
  double short_tile = 2.67;
  double short_applying_tile = 1.96;
  double long_tile = 0.496;
  double long_applying_tile = 0.538;
  double small_tensor = 5.58e+07; ///< The bytes at which a tile that only applies pays half of that.
  double refill = 0.275;          ///< What it pays if its loads are not all in flight at once.
  double mask_write = 5.02;
  double mask_read = 0.513;

  double useful_l2 = 0.32; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.231;   ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 7.13;
  double activation = 15.1;
  double double_element = 10.4; ///< Against a narrower one.
  double step = 57.3;
  double general_step = 85.5;
  double ragged_step = 89.1;
  double strided_step = 557;
  double tile = 1900;
  double general_tile = 44.5;
  double ragged_tile = 1010;
  double tile_column = 662;
  double straddling_unit = 1920;
  double applying_tile = 1090;
  double applying_column = 476;
  double column_sums = 136;
  double moment_merge = 1.2; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 2.76e-05;
  double step_latency = 0.00101;
  double tile_latency = 4.08e-05;
  double tile_warp_latency = 8e-07;
  double load_latency = 0.0567;
  double strided_latency = 0.235;

  // Microseconds for the folds and the exchange.
  double domain_fold = 0.0118;
  double warp_fold = 0.762; ///< Against a batch.
  double column_fold = 0.00109;
  double shuffle_level = 0.302; ///< Against a batch.
  double cluster = 0.00249;
  double cluster_block = 0.00775;
  double cluster_traffic = 0.000208;
  double cluster_letter = 0.000579;
  double mailbox = 0.0058;
  double relay = 0.195;
  double mailbox_level = 0.000409;
  double mailbox_letter = 0.0675;
  double mailbox_traffic = 4.47e-07;

  // Microseconds around the tiles.
  double launch = 0.169;
  double block_launch = 0.000278;
  double warp_launch = 0.0594;
  double cluster_launch = 0.0452;
  double grid_launch = 0.0867;
  double second_launch = 0.0736;
  double grid_block = 0.00139;
  double finish_beside = 0.211;
  double finish_in_grid = 1.16;
  double finish_kernel = 2.17;
  double finish_entry = 2.14e-06;
  double finish_depth = 0.00866;
  double fusion = 0.777;

  // How much of a stall and of the arithmetic shows in the total.
  double cover = 0.416;
  double grid_cover = 0.0211;
  double exposed_stall = 12.4;
  double exposed_applying_stall = 10.8;
  double exposed_issue = 0.421;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
