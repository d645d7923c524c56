// What the host tells the kernel for statistics by pixel.
//
// A *patch* is a square of neighbouring pixels and neighbouring channels. Each operand moves it in lines along
// whichever of the two it has together, so one kernel serves both layouts and any mixture. The threads that share a
// patch's pixels are their *members*. Each holds a few patches in registers, and together they hold all the channels.
#pragma once

#include "../../../core/line_layout.hpp"
#include "../features.hpp"
#include "../reduce/parameters.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr int max_pixel_axes = max_rank - 1;

/// A line is 8 or 16 bytes.
constexpr int patch_side(int element_bytes) { return element_bytes == 8 ? 2 : 4; }

/// A *general* build has the stages after the statistics, and matrices that differ from pixel to pixel. Those take
/// registers, which the other build has none to spare for. Anything else takes tiles.
constexpr build pixel_build(bool backward, bool is_general, const stage_choice& stages) {
  using namespace feature;
  const feature_set of_stages = stages.features(backward) & ~only_if(!is_general, sums_dz | sums_dx);
  return {whole_call,
          whole_call | of_stages | only_if(is_general && stages.has(set_of<stages_of_channels>), sample_matrices) |
              float_parameters | given_rstd | shrinks_far | only_if(backward, sums_affine),
          {stages.present | bit_of(result_operand), stages.possible}};
}

/// The patches of a member. More share out the cost of the reduction better, but do not fit its registers.
constexpr int held_patches(bool backward, bool is_general, int element_bytes) {
  return is_general || backward || element_bytes > 2 ? 2 : 3;
}

/// The threads that fit an SM without spills.
constexpr int most_pixel_threads(bool backward, bool is_general) {
  if (is_general) return backward ? 256 : 512;
  return backward ? 512 : 768;
}

/// A general build has a record for each matrix and each plane sum too, after those of its tensors.
constexpr int pixel_record_count(const build& chosen) {
  const bool has_matrices = (chosen.supported & feature::sample_matrices) != 0;
  return record_count(chosen.stages.possible) + (has_matrices ? stage_matrices::size + plane_sum_kinds : 0);
}

/// Strides count bytes.
struct patch_operand {
  char* base = nullptr;
  int64_t line_stride = 0;
  int64_t spacing = 0;     ///< Within a line.
  int64_t step_stride = 0; ///< To a member's next patch.
  int64_t channel_stride = 0;
  int64_t strides[max_pixel_axes] = {}; ///< The first is from patch to patch.
  axis_repeats repeats;                 ///< Likewise,
  std::uint8_t line_repeat_log2 = 0;    ///< and within a patch: from line to line,
  std::uint8_t element_repeat_log2 = 0; ///< and within a line.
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
  int staging = 0; ///< Where in shared memory each thread has room for a patch.
  bool members_first = false;
  char unused[3] = {};
};

/// Byte offsets into shared memory, which starts with each channel's scale, shift and addend.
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
  launch_needs needs;
  pixel_tiling tiling;
  pixel_memory memory;
  column_sources sources;
  saved_statistics saved;
  domain_constants constants;
  int share_subwarp_log2 = 0;
  int join = 0;               ///< The first channel of x2 and dx2.
  uint64_t* pairs = nullptr;  ///< The blocks' shares of dgamma and dbeta.
  matrix_sources shared_rows; ///< Null with `feature::sample_matrices`.
  std::uint8_t* mask = nullptr;
  conversion_parameters conversion;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
