// The kernel is compiled once for any launch, and once more for each common kind. Those builds leave out what they
// never do, so that they fit an SM's instruction cache of 32 KB. Beyond that a jump takes 90 cycles, not 20.
#pragma once

#include "../features.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class walker_kind : int {
  columns, ///< A thread owns one pack of neighbouring columns: channels-last.
  planes,  ///< A thread owns one column, and takes a pack of its rows at a time: channels-first.
  strided, ///< A thread owns one column, and takes a line of its rows at a time: any strides.
};

enum class build_kind : int {
  general,
  local,        ///< A block or a cluster for each slice.
  grid,         ///< The `grid` schedule.
  stashing,     ///< A grid whose tiles outgrow shared memory. Each block has all the registers of an SM.
  applying,     ///< A forward whose statistics are given.
  broadcasting, ///< `local` for planes whose dy is one value each.

  // The first four once more, which only the tag `with_fusions` compiles.
  fusing, ///< With all the fusions. The next two have only a skip sum, and the last only a second dy.
  fusing_local,
  fusing_grid,
  fusing_stashing,

  // The end of a residual block: batch norm, the residual, and ReLU with its mask. A general build takes twice the
  // instructions for that, and is bound by them. Only batch norm with ReLU and `with_fusions` compiles these.
  residual_local,
  residual_grid,
  residual_stashing,
  // Their backward with a second dy, since the block's output has two users.
  fusing_residual_local,
  fusing_residual_grid,
  fusing_residual_stashing,
};

inline constexpr int build_kinds = 16;

/// A bit for each kind.
using build_set = uint64_t;
inline constexpr build_set all_builds = (1 << build_kinds) - 1;

/// From `first` to `last`, in the order above.
constexpr build_set builds_from(build_kind first, build_kind last) {
  return (build_set{2} << static_cast<int>(last)) - (build_set{1} << static_cast<int>(first));
}

constexpr bool contains(build_set builds, build_kind kind) { return (builds & builds_from(kind, kind)) != 0; }

constexpr bool is_residual(build_kind kind) { return kind >= build_kind::residual_local; }
constexpr bool is_fusing(build_kind kind) {
  return kind >= (is_residual(kind) ? build_kind::fusing_residual_local : build_kind::fusing);
}

/// The one of the first six that it is a variant of.
constexpr build_kind plain_kind(build_kind kind) {
  const auto past = [kind](build_kind first) { return static_cast<int>(kind) - static_cast<int>(first); };
  if (is_residual(kind)) return static_cast<build_kind>(1 + past(build_kind::residual_local) % 3);
  return is_fusing(kind) ? static_cast<build_kind>(past(build_kind::fusing)) : kind;
}

/// Whether it has every schedule, and takes any walk.
constexpr bool is_general(build_kind kind) { return plain_kind(kind) == build_kind::general; }

constexpr bool is_stashing(build_kind kind) { return plain_kind(kind) == build_kind::stashing; }
/// Whether it sums a long walk in chunks.
constexpr bool has_chunks(build_kind kind) { return is_general(kind) || is_stashing(kind); }

/// Each list says what a build has. So a new operand or feature reaches no build until it is named here.
constexpr build build_of(walker_kind walker, bool backward, build_kind kind) {
  using namespace feature;
  const bool columns = walker == walker_kind::columns;
  const bool planes = walker == walker_kind::planes;

  const feature_set inputs = feature_of(x_operand) | only_if(backward, feature_of(dy_operand));
  const feature_set whole_call =
      inputs | feature_of(result_operand) | own_totals | reduces | block_reduces | finalizes | applies;
  // A stashing build has too few warps to hide a branch in each step, such as the one for the gradient of a bias.
  const feature_set of_gradients = sums_affine | sums_modulation | folds_sums | only_if(!is_stashing(kind), sums_bias);
  const feature_set of_group_norm = only_if(!is_residual(kind), modulation | only_if(backward, of_gradients));
  const feature_set in_every_build =
      batch_norm | of_group_norm | float_parameters | writes_totals | given_rstd | shrinks_far | unsplit_rows | evicts |
      checked_tanh | only_if(columns, joined_pixels | spread_channels | own_domains | straddling | wide_tiles);
  const feature_set of_local = cluster | warps_send;
  const feature_set of_grid = through_workspace | reduce_scatter | several_slices | in_place |
                              only_if(backward && !is_residual(kind), takes_final_sums);
  const auto with = [&](feature_set required, feature_set optional) {
    required |= only_if(columns, row_major);
    return build{required, required | optional | in_every_build};
  };

  const bool fusing = is_fusing(kind);
  if (is_general(kind)) {
    const feature_set fusions = feature_of(addend_operand) | feature_of(sum_operand) |
                                only_if(backward, feature_of(dsum_operand)) | summed | adds | keeps_sum | no_mean |
                                least_length | only_if(planes, feature::sample_gaps);
    const feature_set extras = feature_of(residual_operand) | only_if(backward, feature_of(dresidual_operand)) |
                               (fusing ? fusions : only_if(backward, broadcast_dy)) | relu_mask |
                               residual_after_activation | lone_elements | long_walk;
    const feature_set of_walker =
        planes ? ragged | skewed_planes | spread_channels
               : row_major | (columns ? feature_set{row_gaps} : ragged | crossed | paired_rows | deep_rows | wide_rows);
    return with(inputs | only_if(fusing, fused),
                whole_call | extras | of_walker | of_local | of_grid | grid | two_launches | starts_next_launch);
  }
  if (walker == walker_kind::strided) return {};
  if (kind == build_kind::broadcasting)
    return planes && backward ? with(whole_call | broadcast_dy, of_local | starts_next_launch) : build{};
  if (is_stashing(kind) && !columns) return {};
  if (fusing && !backward && (is_stashing(kind) || is_residual(kind))) return {};

  const feature_set residual = feature_of(backward ? dresidual_operand : residual_operand);
  const feature_set second_dy = fused | feature_of(addend_operand) | summed | adds;
  const feature_set kept_sum = feature_of(sum_operand) | keeps_sum; // It stands in for dresidual.
  if (is_residual(kind)) {
    const feature_set required = whole_call | batch_norm | relu_mask | (fusing ? second_dy | kept_sum : residual);
    if (plain_kind(kind) == build_kind::local) return with(required, of_local);
    return with(required | grid | only_if(is_stashing(kind), stashes), of_grid | only_if(is_stashing(kind), long_walk));
  }
  if (is_stashing(kind))
    return with(whole_call | grid | stashes | only_if(fusing, second_dy),
                of_grid | long_walk | only_if(fusing, feature_of(sum_operand)));
  const feature_set sum = backward ? feature_of(dsum_operand) : feature_of(sum_operand) | summed | adds;
  const feature_set required = whole_call | only_if(fusing, fused | sum);
  const feature_set skip = only_if(fusing && !backward, feature_of(addend_operand) | keeps_sum);
  if (plain_kind(kind) == build_kind::local)
    return with(required, skip | of_local | only_if(backward, starts_next_launch));
  if (plain_kind(kind) == build_kind::grid) return with(required | grid, skip | of_grid);
  return backward ? build{} : with(inputs | feature_of(result_operand) | applies, spread_channels);
}

/// The steps that a thread has in flight. A forward without a residual or a skip has one input, so it needs more to
/// fill the pipe. One that reduces is 1% faster with 6 than with 8.
inline constexpr int short_lookahead = 4;
inline constexpr int long_lookahead = 8;

constexpr int lookahead_of(bool backward, build_kind kind) {
  if (is_stashing(kind) && !is_fusing(kind)) return backward ? 6 : long_lookahead; // It has half the threads.
  if (backward || is_general(kind) || is_fusing(kind)) return short_lookahead;
  return kind == build_kind::applying ? long_lookahead : 6;
}

/// Few threads with the most registers each leave the most room for a stash: all but the 80 or 128 that a pass needs.
/// Eight warps cannot hide the latency of an activation such as SiLU, so only ReLU and the identity get these builds.
inline constexpr int stashing_threads = 256;
inline constexpr int stashing_registers = stashing_threads * 256;

constexpr int most_stashed_steps(bool backward, int element_bytes) {
  if (backward) return element_bytes == 4 ? 18 : 13;
  return element_bytes == 8 ? 28 : 40;
}

/// The items that a thread has in flight as it merges: its block's partials, and its team's.
inline constexpr int partial_batch = 8;
inline constexpr int message_batch = 5;

inline constexpr int blanking_threads = 256;

} // namespace detail
NORMSHIFT_END_NAMESPACE
