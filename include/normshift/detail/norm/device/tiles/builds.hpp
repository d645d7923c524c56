// The kernel is compiled once for any launch, and once more for each common kind. Those builds leave out what they
// never do, so that they fit an SM's instruction cache of 32 KB. Beyond that a jump takes 90 cycles, not 20.
#pragma once

#include "../features.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class walker_kind : int {
  columns,     ///< A thread owns one pack of neighbouring columns: channels-last.
  planes,      ///< A thread owns one column, and takes a pack of its rows at a time: channels-first.
  strided,     ///< A thread owns one column, and takes a line of its rows at a time: any strides.
  transposing, ///< As `columns`, where some operands have their rows together: mixed layouts.
};

constexpr bool owns_pack_of_columns(walker_kind walker) {
  return walker == walker_kind::columns || walker == walker_kind::transposing;
}

/// The transposing walker keeps no sum, and takes each tensor as one piece of x's type.
constexpr bool can_transpose(stage_set stages) {
  return (stages & (rounded_stages<false> | rounded_stages<true> | set_of<stages_of_y> |
                    set_of<type_list<stages::join, stages::upsampling>>)) == 0;
}

enum class build_kind : int {
  general,      ///< Every schedule, and any walk. The others take only whole packs.
  local,        ///< A block or a cluster for each slice.
  grid,         ///< The `grid` schedule.
  stashing,     ///< A grid whose tiles outgrow shared memory. Each block has all the registers of an SM.
  applying,     ///< A forward whose statistics are given.
  broadcasting, ///< `local` for planes whose dy is one value each.
  short_row,    ///< `general` for `feature::short_row`, whose tests would cost other calls up to 18%.
};

/// All that a kernel is compiled for besides its walker, its direction and its own stage.
struct tile_build {
  build_kind kind = build_kind::general;
  stage_choice stages;
  bool only_batch_norm = false;

  [[nodiscard]] constexpr bool is_general() const {
    return kind == build_kind::general || kind == build_kind::short_row;
  }
  [[nodiscard]] constexpr bool stashes() const { return kind == build_kind::stashing; }
  /// Whether it sums a long walk in chunks.
  [[nodiscard]] constexpr bool has_chunks() const { return is_general() || stashes(); }
  /// Whether it has stages around the statistics, which take registers and room in the queue.
  [[nodiscard]] constexpr bool fuses() const { return stages.has(set_of<stages_of_x> | set_of<stages_of_dy>); }
};

/// The same as a type.
template <build_kind Kind, stage_set Present, stage_set Possible, bool OnlyBatchNorm = false>
struct tile_build_type {
  static constexpr tile_build value = {Kind, {Present, Possible}, OnlyBatchNorm};
};

/// Each list says what a build has. So a new feature reaches no build until it is named here.
constexpr build build_of(walker_kind walker, bool backward, const tile_build& chosen) {
  using namespace feature;
  const bool columns = owns_pack_of_columns(walker);
  const bool planes = walker == walker_kind::planes;
  const stage_choice& stages = chosen.stages;

  // A stashing build has too few warps to hide a branch in each step, such as the one for the sum of dx.
  const feature_set of_stages = stages.features(backward) & ~only_if(chosen.stashes(), sums_dx);
  const feature_set of_group_norm = only_if(backward && !chosen.only_batch_norm, sums_affine | folds_sums);
  const feature_set in_every_build =
      batch_norm | of_group_norm | float_parameters | writes_totals | given_rstd | shrinks_far | unsplit_rows | evicts |
      checked_tanh | only_if(columns, joined_pixels | spread_channels | own_domains | straddling | wide_tiles);
  const feature_set of_local = cluster | warps_send;
  const feature_set of_grid =
      through_workspace | reduce_scatter | several_slices | in_place | only_if(of_group_norm != 0, takes_final_sums);
  const auto with = [&](feature_set required, feature_set optional) {
    required |= only_if(columns, row_major) | only_if(chosen.only_batch_norm, batch_norm);
    return build{required, required | optional | in_every_build, stages};
  };

  if (chosen.is_general()) {
    const feature_set of_schedules = long_walk | of_local | of_grid | grid | two_launches | starts_next_launch;
    if (chosen.kind == build_kind::short_row)
      return walker == walker_kind::columns ? with(short_row | joined_pixels, whole_call | of_stages | of_schedules)
                                            : build{};
    if (walker == walker_kind::transposing)
      return with(0, whole_call | of_stages | lone_elements | row_gaps | transposed | of_schedules);
    const feature_set of_walker =
        planes ? ragged | skewed_planes | spread_channels |
                     only_if(stages.has(set_of<stages::sample_axes>), feature::sample_gaps)
               : row_major | (columns ? feature_set{row_gaps}
                                      : ragged | crossed | paired_rows | deep_rows | wide_rows |
                                            only_if(stages.has(masking_stages), packed_columns | mask_across));
    return with(0, whole_call | of_stages | only_if(backward && !chosen.fuses(), broadcast_dy) | lone_elements |
                       of_walker | of_schedules);
  }
  // A backward stores all of its sum only where that stands in for the gradient of a stage.
  const bool has_gradient_as_sum = stages.has(stages_with<stage::gradient> & ~set_of<own_stage>) &&
                                   !stages.has(written_operands<true> & set_of<stage_tensors>);
  const feature_set sum = of_stages & (summed | adds | only_if(backward && has_gradient_as_sum, keeps_sum));
  const feature_set optional = of_stages & ~only_if(backward, keeps_sum);
  const feature_set of_final_sums = only_if(of_group_norm != 0, starts_next_launch);
  if (walker == walker_kind::strided || walker == walker_kind::transposing) return {};
  if (chosen.kind == build_kind::local) return with(whole_call | sum, optional | of_local | of_final_sums);
  if (chosen.kind == build_kind::grid) return with(whole_call | sum | grid, optional | of_grid);
  if (chosen.stashes() && columns) return with(whole_call | sum | grid | stashes, optional | of_grid | long_walk);
  if (chosen.kind == build_kind::applying && !backward) return with(applies, optional | spread_channels);
  if (chosen.kind == build_kind::broadcasting && planes && backward)
    return with(whole_call | broadcast_dy, optional | of_local | of_final_sums);
  return {};
}

/// The steps that a thread has in flight. A forward without a residual or a skip has one input, so it needs more to
/// fill the pipe. One that reduces is 1% faster with 6 than with 8.
inline constexpr int short_lookahead = 4;
inline constexpr int long_lookahead = 8;

constexpr int lookahead_of(bool backward, const tile_build& chosen) {
  if (chosen.stashes() && !chosen.fuses()) return backward ? 6 : long_lookahead; // It has half the threads.
  if (backward || chosen.is_general() || chosen.fuses()) return short_lookahead;
  return chosen.kind == build_kind::applying ? long_lookahead : 6;
}

/// Few threads with the most registers each leave the most room for a stash: all but the 80 or 128 that a pass needs.
/// Eight warps cannot hide the latency of an activation such as SiLU, so only ReLU and the identity get these builds.
inline constexpr int stashing_threads = 256;
inline constexpr int stashing_registers = stashing_threads * 256;

constexpr int most_stashed_steps(bool backward, int element_bytes) {
  if (backward) return element_bytes == 4 ? 18 : 13;
  return element_bytes == 8 ? 28 : 40;
}

/// The threads that should fit an SM, which sets the registers of each: 64 to 128, the fewest without spills.
/// A thread keeps up to six values for each of its columns.
constexpr int resident_threads(walker_kind walker, bool backward, int element_bytes, const tile_build& chosen) {
  if (chosen.stashes()) return stashing_threads;
  if (element_bytes == 8) return 512;
  const bool heavy = walker == walker_kind::columns ? element_bytes == 2 : walker != walker_kind::planes;
  if (backward || chosen.fuses() ||
      chosen.stages.has(set_of<own_stage::operands> | map_stages | set_of<stages::join> | set_of<stages::upsampling> |
                        set_of<stages::plane_mean>))
    return heavy ? 512 : 768;
  if (walker == walker_kind::transposing) return 640;
  return heavy ? 768 : 1024;
}

/// The items that a thread has in flight as it merges: its block's partials, and its team's.
inline constexpr int partial_batch = 8;
inline constexpr int message_batch = 5;

inline constexpr int blanking_threads = 256;

} // namespace detail
NORMSHIFT_END_NAMESPACE
