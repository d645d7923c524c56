// The numbers of the cost model, as `normshift_fit` fits them to a sweep over plans. They trade off against each other,
// so a value is not a measurement of what it names.
#pragma once

#include "../../version.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct cost_weights {
  // Memory: microseconds a byte, and the bytes that a run of neighbouring ones costs beyond its own.
  double dram = 1.82e-07;
  double port = 5.19e-06;
  double dram_bytes_a_run = 13.6;
  double port_bytes_a_run = 25.3;
  double split_sector = 2.42;
  double split_line = 0.189;
  double short_run = 18.2;
  double plane_run = 0.511;

  // Memory: the steps at which a tile pays half of what a long one does, that price, and the price of a cut-up mask.
  double short_tile = 4.01;
  double short_applying_tile = 3.44;
  double long_tile = 0.705;
  double long_applying_tile = 0.91;
  double mask_write = 2.89;
  double mask_read = 0.37;

  double useful_l2 = 0.359; ///< The share of L2 that keeps data for a second read.
  double l2_hit = 0.262;    ///< What such a read costs, against one from DRAM.

  // Instructions, against four for an element in one walk of forward.
  double backward_element = 10.5;
  double activation = 12.9;
  double step = 59.8;
  double general_step = 76.9;
  double ragged_step = 58.1;
  double strided_step = 425;
  double tile = 500;
  double general_tile = 300;
  double tile_column = 283;
  double straddling_unit = 100;
  double applying_tile = 500;
  double applying_column = 388;
  double column_sums = 15;
  double moment_merge = 1.04; ///< Against merging two plain sums.

  // Microseconds: for an instruction of a warp, when issue is the limit and when its latency is.
  double issue = 5.95e-05;
  double step_latency = 0.00087;
  double tile_latency = 7.18e-05;
  double tile_warp_latency = 8.85e-07;
  double load_latency = 0.0644;
  double strided_latency = 0.205;

  // Microseconds for the folds and the exchange.
  double domain_fold = 0.006;
  double warp_fold = 1.2; ///< Against a batch.
  double column_fold = 0.003;
  double shuffle_level = 0.25; ///< Against a batch.
  double cluster = 0.012;
  double cluster_block = 0.003;
  double cluster_traffic = 0.0001;
  double cluster_letter = 0.005;
  double mailbox = 0.0337;
  double relay = 0.02;
  double mailbox_level = 0.000379;
  double mailbox_letter = 0.00893;
  double mailbox_traffic = 2.17e-07;

  // Microseconds around the tiles.
  double launch = 0.592;
  double block_launch = 0.000339;
  double second_launch = 0.0949;
  double grid_block = 0.00171;
  double finish_beside = 1.02;
  double finish_in_grid = 2.18;
  double finish_kernel = 1.24;
  double finish_entry = 3.04e-06;
  double finish_depth = 0.038;

  // How much of a stall and of the arithmetic shows in the total.
  double cover = 0.27;
  double grid_cover = 0.109;
  double exposed_stall = 24.2;
  double exposed_applying_stall = 16.6;
  double exposed_issue = 0.205;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
