// What the host tells the kernel for statistics by pixel.
//
// A *patch* is a square of neighbouring pixels and neighbouring channels. Each operand moves it in lines along
// whichever of the two it has together, so one kernel serves both layouts and any mixture. The threads that share a
// patch's pixels are their *members*. Each holds a few patches in registers, and together they hold all the channels.
#pragma once

#include "../features.hpp"
#include "../reduce/parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_pixel_axes = max_rank - 1;

/// A line is 8 or 16 bytes.
constexpr int patch_side(int element_bytes) { return element_bytes == 8 ? 2 : 4; }

/// The patches of a member. More share out the cost of the reduction better, but do not fit its registers.
constexpr int held_patches(bool backward, int element_bytes) { return backward || element_bytes > 2 ? 2 : 3; }

/// The threads that fit an SM without spills.
constexpr int most_pixel_threads(bool backward) { return backward ? 512 : 768; }

/// Anything else takes tiles. Of the modulation it has only a bias that all pixels share.
constexpr build pixel_build(bool backward) {
  using namespace feature;
  const feature_set required = feature_of(x_operand) | only_if(backward, feature_of(dy_operand)) |
                               feature_of(result_operand) | own_totals | reduces | block_reduces | finalizes | applies;
  const feature_set fusions = feature_of(addend_operand) | fused | summed | adds | no_mean | least_length |
                              (backward ? feature_of(dsum_operand) : feature_of(sum_operand) | keeps_sum);
  return {required, required | fusions | modulation | float_parameters | given_rstd | shrinks_far |
                        only_if(backward, sums_affine)};
}

/// Strides count bytes.
struct patch_operand {
  char* base = nullptr;
  int64_t line_stride = 0;
  int64_t spacing = 0;     ///< Within a line.
  int64_t step_stride = 0; ///< To a member's next patch.
  int64_t channel_stride = 0;
  int64_t strides[max_pixel_axes] = {}; ///< The first is from patch to patch.
  bool along_pixels = false;            ///< Otherwise a line is the channels of one pixel.
  bool has_vectors = false;             ///< A line is one aligned access, and no patch lacks a channel.
};

struct pixel_tiling {
  divisor<uint32_t> neighbours; ///< `members` if those are neighbouring threads, otherwise `patches`.
  divisor<uint32_t> groups;
  divisor<uint32_t> sizes[max_pixel_axes - 1]; ///< Innermost first, and that one in patches.
  int axes = 0;
  int line_pixels = 0; ///< Along the innermost axis.
  int channels = 0;    ///< Of a group.
  int members = 0;
  int patches = 0; ///< That a block takes at a time.
  int all_patches = 0;
  int splits = 0; ///< The blocks of one group. In backward they take its patches in turns.
  int subwarp_log2 = 0;
  bool members_first = false;
};

/// Byte offsets into shared memory, which starts with gamma, beta and the bias.
struct pixel_memory {
  int padded_channels = 0; ///< So that every member has all of its own.
  int patch_pitch = 0;     ///< These two count partials.
  int pixel_pitch = 0;
  int partials = 0;
  int results = 0;
  int shares = 0;
  int bytes = 0;
};

struct pixel_parameters {
  feature_set needs = 0;
  pixel_tiling tiling;
  pixel_memory memory;
  column_sources sources;
  const void* bias = nullptr;
  saved_statistics saved;
  domain_constants constants;
  patch_operand operands[operand_count];
  int share_subwarp_log2 = 0;
  uint64_t* pairs = nullptr; ///< The blocks' shares of dgamma and dbeta.
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
