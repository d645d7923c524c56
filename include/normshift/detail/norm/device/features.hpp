// All that can differ between two launches of the norm kernel, as one bit each. A launch *needs* a set of features, and
// a build of the kernel *supports* a set: see builds.hpp.
#pragma once

#include "operands.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

using feature_set = uint64_t;

/// The lowest bits are the operands that a call touches.
constexpr feature_set feature_of(int which) { return feature_set{1} << which; }

constexpr feature_set only_if(bool condition, feature_set features) { return condition ? features : 0; }

constexpr feature_set operands_with(operand_access access, bool backward) {
  feature_set found = 0;
  for (int which = 0; which < operand_count; ++which)
    found |= only_if(use_of(which, backward).access == access, feature_of(which));
  return found;
}

// As constants, which device code can read.
template <bool Backward>
inline constexpr feature_set read_in_both_walks = operands_with(operand_access::both_walks, Backward);
template <bool Backward>
inline constexpr feature_set read_in_second_walk = operands_with(operand_access::second_walk, Backward);

namespace feature {

constexpr feature_set bit(int number) { return feature_of(operand_count + number); }

enum : feature_set {
  // The call.
  batch_norm = bit(0),
  relu_mask = bit(1),
  residual_after_activation = bit(2),
  modulation = bit(3),       ///< There is a bias, a scale or a shift.
  float_parameters = bit(4), ///< Otherwise gamma and beta have the element type.
  own_totals = bit(5),       ///< The result depends on totals that this call works out.
  writes_totals = bit(6),    ///< The caller gets those too, or running statistics move by them.
  given_rstd = bit(7),       ///< Rather than a variance.
  lone_elements = bit(8),    ///< Each domain is a single element.
  shrinks_far = bit(9),      ///< Epsilon hides the small variances that underflow when x is scaled down a lot.

  // Its matrix.
  row_major = bit(10),       ///< Neighbouring threads take neighbouring columns, rather than neighbouring rows.
  joined_pixels = bit(11),   ///< A row has several pixels.
  spread_channels = bit(12), ///< A batch norm's channel has several columns.
  ragged = bit(13),          ///< Planes start or end inside a pack, or the strided walker's rows inside a sector.
  own_domains = bit(14),     ///< Each of a thread's columns is a domain of its own,
  straddling = bit(15),      ///< or domains may end among them. With neither, they are all in one domain.

  // Its tiles.
  wide_tiles = bit(16), ///< A tile has more columns than threads.
  unsplit_rows = bit(17),
  long_walk = bit(18),         ///< So many steps that a sum has to be taken in chunks.
  several_slices = bit(19),    ///< A team takes more than one slice.
  evicts_inputs = bit(20),     ///< L2 gives up an input's lines first, once they have been read for the last time.
  evicts_outputs = bit(21),    ///< Likewise an output's, so that they do not push out what will be read again.
  evicts_from_start = bit(22), ///< No step is read twice.

  // The stages that this launch runs.
  reduces = bit(23),       ///< The first walk: a partial for each thread.
  block_reduces = bit(24), ///< From those to a partial for each domain of the tile.
  finalizes = bit(25),     ///< From a team's partials to what the second walk needs.
  applies = bit(26),       ///< The second walk.
  sums_affine = bit(27),   ///< These three are group norm's gradients, by `gradient_kind`.
  sums_modulation = bit(28),
  sums_bias = bit(29),
  takes_final_sums = bit(30),   ///< Adds the tiles' shares of those up too, which spares a launch.
  starts_next_launch = bit(31), ///< Lets it start early, as a programmatic dependent launch.

  // The exchange. With none of the first three, a team is one block.
  cluster = bit(32),
  grid = bit(33),
  two_launches = bit(34),
  through_workspace = bit(35), ///< Partials cross through the workspace.
  reduce_scatter = bit(36),    ///< Each block totals a share of the domains, and all then read the totals.
  warps_send = bit(37),        ///< Each warp sends a partial of its own, in place of the block's.

  // The strided walker's.
  crossed = bit(38),     ///< Some operands have neighbouring columns together, and others neighbouring rows.
  paired_rows = bit(39), ///< So a warp takes two lines of each of 16 columns, which is whole sectors for both.
  deep_rows = bit(40),   ///< There are more than two row axes,
  wide_rows = bit(41),   ///< or more rows than 32 bits can count.

  // Views that the packed walkers can take.
  row_gaps = bit(42), ///< The columns walker has several row axes, as in a crop.
  /// A tensor starts or ends inside a pack, or the planes of a column start at different places in theirs.
  skewed_planes = bit(43),
  broadcast_dy = bit(45), ///< All of a thread's pack has the same dy.

  stashes = bit(53),    ///< Some steps wait in registers between the walks.
  folds_sums = bit(44), ///< A launch of its own folds the shares of dgamma and dbeta before their final sum.

  checked_tanh = bit(54), ///< The GPU is one whose approximate tanh is known to be exact enough for SiLU.
  in_place = bit(55),     ///< An output of a grid has the memory of another operand.

  // The fusions.
  fused = bit(46),        ///< The call uses any of them.
  summed = bit(47),       ///< It takes a rounded sum in place of x or dy,
  adds = bit(48),         ///< which this launch works out.
  keeps_sum = bit(49),    ///< All of the sum has to be stored, and not only what does not stay on chip.
  no_mean = bit(50),      ///< RMS norm.
  least_length = bit(51), ///< Epsilon is a lower bound of the variance.
  sample_gaps = bit(52),  ///< The samples lie along two axes, as the frames of channels-first clips do.

  sums_columns = sums_affine | sums_modulation | sums_bias,
  evicts = evicts_inputs | evicts_outputs | evicts_from_start,
};

} // namespace feature

/// A build has no code for a feature that it does not support, and no test for one that it requires.
struct build {
  feature_set required = 0;
  feature_set supported = 0; ///< Empty for a build that is not compiled.

  [[nodiscard]] constexpr bool serves(feature_set needs) const {
    return (required & ~needs) == 0 && (needs & ~supported) == 0;
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
