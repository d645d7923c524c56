// What can differ between two launches besides their stages, as one bit each. A launch *needs* some features and
// stages, and a *build* of a kernel has code for some.
#pragma once

#include "../stages/operands.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

using feature_set = uint64_t;

namespace feature {

constexpr feature_set bit(int number) { return feature_set{1} << number; }

enum : feature_set {
  // The call.
  batch_norm = bit(0),
  float_parameters = bit(1), ///< Otherwise gamma and beta have the element type.
  own_totals = bit(2),       ///< The result depends on totals that this call works out.
  writes_totals = bit(3),    ///< The caller gets those too, or running statistics move by them.
  given_rstd = bit(4),       ///< Rather than a variance.
  lone_elements = bit(5),    ///< Each domain is a single element.
  shrinks_far = bit(6),      ///< Epsilon hides the small variances that underflow when x is scaled down a lot.
  checked_tanh = bit(7),     ///< The GPU is one whose approximate tanh is known to be exact enough for SiLU.
  in_place = bit(8),         ///< An output of a grid has the memory of another operand.

  // What its stages ask of the kernel.
  matrices = bit(9), ///< There are `channel_terms`,
  sample_matrices =
      bit(10),         ///< and they differ from sample to sample, or have gradients. Only by pixel does that matter.
  summed = bit(11),    ///< A rounded sum takes the place of x or dy,
  adds = bit(12),      ///< and this launch works it out.
  keeps_sum = bit(13), ///< All of the sum has to be stored, and not only what does not stay on chip.

  // Its matrix.
  row_major = bit(14),       ///< Neighbouring threads take neighbouring columns, rather than neighbouring rows.
  joined_pixels = bit(15),   ///< A row has several pixels.
  spread_channels = bit(16), ///< A batch norm's channel has several columns.
  ragged = bit(17),          ///< Planes start or end inside a pack, or the strided walker's rows inside a sector.
  own_domains = bit(18),     ///< Each of a thread's columns is a domain of its own,
  straddling = bit(19),      ///< or domains may end among them. With neither, they are all in one domain.

  // Its tiles.
  wide_tiles = bit(20), ///< A tile has more columns than threads.
  unsplit_rows = bit(21),
  long_walk = bit(22),         ///< So many steps that a sum has to be taken in chunks.
  several_slices = bit(23),    ///< A team takes more than one slice.
  evicts_inputs = bit(24),     ///< L2 gives up an input's lines first, once they have been read for the last time.
  evicts_outputs = bit(25),    ///< Likewise an output's, so that they do not push out what will be read again.
  evicts_from_start = bit(26), ///< No step is read twice.
  stashes = bit(27),           ///< Some steps wait in registers between the walks.

  // The work that this launch does.
  reduces = bit(28),       ///< The first walk: a partial for each thread.
  block_reduces = bit(29), ///< From those to a partial for each domain of the tile.
  finalizes = bit(30),     ///< From a team's partials to what the second walk needs.
  applies = bit(31),       ///< The second walk.
  sums_affine = bit(32),   ///< These three are group norm's gradients, by `gradient_kind`.
  sums_dz = bit(33),
  sums_dx = bit(34),            ///< In forward, of y.
  takes_final_sums = bit(35),   ///< Adds the tiles' shares of those up too, which spares a launch.
  folds_sums = bit(36),         ///< A launch of its own folds the shares of dgamma and dbeta before their final sum.
  starts_next_launch = bit(37), ///< Lets it start early, as a programmatic dependent launch.

  // The exchange. With none of the first three, a team is one block.
  cluster = bit(38),
  grid = bit(39),
  two_launches = bit(40),
  through_workspace = bit(41), ///< Partials cross through the workspace.
  reduce_scatter = bit(42),    ///< Each block totals a share of the domains, and all then read the totals.
  warps_send = bit(43),        ///< Each warp sends a partial of its own, in place of the block's.

  // The strided walker's.
  crossed = bit(44),     ///< Some operands have neighbouring columns together, and others neighbouring rows.
  paired_rows = bit(45), ///< So a warp takes two lines of each of 16 columns, which is whole sectors for both.
  deep_rows = bit(46),   ///< There are more than two row axes,
  wide_rows = bit(47),   ///< or more rows than 32 bits can count.

  // Views that the packed walkers can take.
  row_gaps = bit(48),    ///< The columns walker has several row axes, as in a crop.
  sample_gaps = bit(49), ///< The samples lie along two axes, as the frames of channels-first clips do.
  /// A tensor starts or ends inside a pack, or the planes of a column start at different places in theirs.
  skewed_planes = bit(50),
  broadcast_dy = bit(51), ///< All of a thread's pack has the same dy.

  // The mask.
  packed_columns = bit(52), ///< The strided walker has a mask, and the columns of x lie in aligned packs,
  mask_across = bit(53),    ///< which its tiles do not split.

  channel_statistics = bit(54), ///< The columns are a group norm's, and the given statistics a batch norm's.

  // The operands that the transposing walker finds with their rows together.
  transposed_x = bit(55),
  transposed_result = bit(56),
  transposed_dy = bit(57),
  transposed_rest = bit(58),

  short_row = bit(59), ///< The last row of joined pixels has fewer of them.

  transposed = transposed_x | transposed_result | transposed_dy | transposed_rest,
  sums_columns = sums_affine | sums_dz | sums_dx,
  evicts = evicts_inputs | evicts_outputs | evicts_from_start,
  whole_call = own_totals | reduces | block_reduces | finalizes | applies,
};

} // namespace feature

NORMSHIFT_HOST_DEVICE constexpr feature_set transposition_of(int which) {
  return feature::transposed_x << (which < first_rare_operand ? which : first_rare_operand);
}

struct launch_needs {
  feature_set features = 0;
  stage_set stages = 0;
};

/// Which stages a kernel has, with their operands. One that is possible but not present is tested for at run time.
struct stage_choice {
  stage_set present = 0;
  stage_set possible = 0;

  [[nodiscard]] constexpr bool has(stage_set any_of) const { return (possible & any_of) != 0; }

  /// Besides x, the result and dy.
  [[nodiscard]] constexpr bool has_operands() const {
    return has((all_operands & ~common_operands) | masking_stages | stages_with<matrix_operand>);
  }

  /// What they may ask of a kernel.
  [[nodiscard]] constexpr feature_set features(bool backward) const {
    using namespace feature;
    const feature_set sums = only_if(has(stages_with<plane_sum<of_gain>>), sums_dz) |
                             only_if(has(stages_with<plane_sum<of_addend>>), sums_dx);
    return only_if(has(stages_with<matrix_operand>), matrices) | only_if(backward, sums) |
           only_if(has(set_of<stages::plane_mean>), sums_dx | channel_statistics) |
           only_if(has(backward ? rounded_stages<true> : rounded_stages<false>), summed | adds | keeps_sum);
  }
};

/// A build has no code for a feature that it does not support, and no test for one that it requires.
struct build {
  feature_set required = 0;
  feature_set supported = 0; ///< Empty for a build that is not compiled.
  stage_choice stages;

  [[nodiscard]] constexpr bool serves(const launch_needs& needs) const {
    return ((required & ~needs.features) | (needs.features & ~supported) | (stages.present & ~needs.stages) |
            (needs.stages & ~stages.possible)) == 0;
  }
};

/// A kernel that is compiled at run time knows more of its launches than its build says: their stages, and which of
/// the features in `Known` they have.
template <feature_set Known = 0, feature_set Features = 0, stage_set Stages = 0>
struct known_needs {
  static constexpr build narrow(const build& wide) {
    const stage_choice stages = Stages == 0 ? wide.stages : stage_choice{Stages, Stages};
    return {wide.required | Features, wide.supported & (Features | ~Known), stages};
  }
};

/// The registers of each thread, where this many must fit an SM. Plans count on that, and not on what a compiler has
/// made of the kernel, so that they are the same however it was compiled.
constexpr int most_registers(int threads) { return threads <= 256 ? 255 : 65536 / threads / 8 * 8; }

/// A kernel has a record for each operand that it has code for, and for no other stage's.
constexpr int record_count(stage_set possible) { return size_of((possible | common_operands) & all_operands); }

/// The parameters and the records have `unused` members in place of padding, since their bytes tell kernels with
/// constant shapes apart.
template <class Parameters, class Record, int Records, class Own>
struct kernel_arguments {
  Parameters parameters;
  Record records[Records];
  Own own;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
