// What the host tells the kernel for small groups.
//
// A group is a box of up to four axes: its channels and the spatial ones, merged where the strides allow. It is cut
// into lines along one of those, and has a thread for each: a *member*. The members lie in neighbouring lanes of one
// warp, or in the same lanes of several. A block takes a few groups of a few samples, and then those of other samples.
//
// A group that is too large for a block is split into equal runs of channels, one for each block of a cluster. Each run
// then counts as a group, except in its statistics.
#pragma once

#include "../../../core/input_head.hpp"
#include "../../../core/line_layout.hpp"
#include "../features.hpp"
#include "../reduce/parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_group_axes = max_rank - 1;

/// Anything else takes tiles.
constexpr build small_group_build(bool backward, const stage_choice& stages) {
  using namespace feature;
  return {whole_call,
          whole_call | stages.features(backward) | float_parameters | given_rstd | shrinks_far | checked_tanh |
              only_if(backward, sums_affine),
          {stages.present | bit_of(result_operand), stages.possible}};
}

/// The threads that fit an SM without spills. Backward keeps six values for each element, and forward three. A build
/// that takes only whole `packs` needs fewer registers.
constexpr int most_group_threads(bool backward, int element_bytes, bool packs, const stage_choice& stages) {
  const stage_set more = stages.possible & all_operands & ~common_operands;
  const bool is_light = (more & (more - 1)) == 0 && // One tensor, such as a residual.
                        !stages.has(masking_stages | stages_with<matrix_operand> | set_of<own_stage::operands>);
  if (stages.has_operands() && (backward || !packs || !is_light))
    return backward && element_bytes == 2 && !packs ? 384 : 512;
  if (element_bytes == 8) return 512;
  if (element_bytes == 4) return backward && !packs ? 768 : 1024;
  return backward ? 640 : (packs ? 1024 : 768);
}

/// A thread adds up the partials of this many warps itself. More are shared out among the lanes of a whole warp.
inline constexpr int most_warps_in_turn = 7;

/// The most blocks that every device with clusters allows in one.
inline constexpr int most_group_blocks = 8;

/// Strides count bytes.
struct group_operand {
  line_layout lines;
  int64_t step_stride = 0; ///< To the sample that a thread takes next.
  int64_t sample_stride = 0;
  int64_t group_stride = 0;
  int64_t strides[max_group_axes] = {}; ///< From one member to the next.
  axis_repeats repeats;
  int unused = 0;
};

struct group_members {
  int count = 0;
  int warp_groups = 0;    ///< The groups that a warp has members of.
  int levels = 0;         ///< Of shuffles, to sum over the lanes.
  int merging_levels = 0; ///< Likewise over the warps. With none, each thread adds up all their partials itself.
  int all_warps = 0;      ///< In all the blocks.
  divisor<uint32_t> lanes, warps, blocks;
  divisor<uint32_t> sizes[max_group_axes]; ///< In lines, innermost first.
  int axes = 0;
  int line_axis = 0;
  int line_axis_elements = 0;
};

/// The elements of a group are numbered along its axes. The channel of number e is e / period % channels.
struct group_numbering {
  int strides[max_group_axes] = {}; ///< From one member to the next.
  int spacing = 0;                  ///< Within a line.
  divisor<uint32_t> period, channels, plane;
};

struct group_tiling {
  divisor<uint32_t> tile_groups, group_tiles;
  int tile_samples = 0;
  int groups = 0;
  int sample_statistics = 0;
  int steps = 0;
  int64_t last_samples = 0; ///< Those that are left for the last step.
  int64_t step_statistics = 0;
  int64_t step_samples = 0;
};

struct small_group_parameters {
  launch_needs needs;
  input_head x_head, dy_head;
  group_tiling tiling;
  group_members members;
  group_numbering numbering;
  int unused = 0;
  column_sources sources;
  saved_statistics saved;
  domain_constants constants;
  real_constant elements, element_weight; ///< Those of a group, and 1 over that.
  int staging = 0;                        ///< Where in shared memory. The warps' partials are at 0.
  int partials_bytes = 0;                 ///< For one step.
  int mbarriers = 0;                      ///< Where a cluster's two are.
  int channel_subwarp_log2 = 0;
  uint64_t* pairs = nullptr; ///< The blocks' shares of dgamma and dbeta.

  // For some stages.
  matrix_sources matrices;
  std::uint8_t* mask = nullptr;
  sample_channel_view<void> plane_sums[plane_sum_kinds];
  int plane_terms = 0; ///< Where in shared memory they wait to be summed,
  int plane_pitch = 0; ///< and the values from one kind to the next. 0 if each line has whole planes.
  int plane_subwarp_log2 = 0;
  int join = 0; ///< The first channel of x2 and dx2.
  conversion_parameters conversion;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
