// Which builds of each kernel a call compiles.
#pragma once

#include "sums.hpp"
#include "tags.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A list of a tag's builds of the tiles. The first is general, and a plan takes the last that serves it.
struct tile_builds {
  tile_build items[9];
  int count = 0;
};

/// The two builds of a kernel that keeps its groups in registers. They may be the same.
struct register_builds {
  stage_choice lean, general;

  [[nodiscard]] constexpr const stage_choice& get(bool is_general) const { return is_general ? general : lean; }
};

/// A call's template arguments, as values.
struct compiled_call {
  tag_kind tag = tag_kind::with_fusions;
  stage_set named = fusion_stages;
  bool batch_norm = false;
  bool backward = false;
  own_summary own;

  /// `with_fusions` has a list for the calls that fuse, so that the others are not planned for the registers of those.
  [[nodiscard]] constexpr tile_builds tiles(bool fusing) const {
    using kind = build_kind;
    tile_builds list;
    const auto add = [&](stage_set stages, std::initializer_list<kind> kinds, bool only_batch_norm = false) {
      for (const kind each : kinds) {
        const bool tests = tile_build{each, {}}.is_general();
        const tile_build next = {each, tests ? tested(stages) : present(stages), only_batch_norm};
        if (suits(next)) list.items[list.count++] = next;
      }
    };
    const bool has_extras = tag == tag_kind::with_fusions;
    const stage_set widest = has_extras && !fusing ? tag_traits<any_layout>::stages | set_of<stages::padding> : named;
    add(widest, {kind::general});
    if (batch_norm) add(widest, {kind::short_row}, true);
    if (tag == tag_kind::only) {
      add(named, {kind::local, kind::grid, kind::stashing, kind::applying, kind::broadcasting},
          batch_norm && (backward || (named & set_of<stages::plane_mean>) == 0));
    } else if (!fusing) {
      add(matrix_stages, {kind::local, kind::grid, kind::applying, kind::broadcasting});
      if (batch_norm || has_extras) add(matrix_stages, {kind::stashing});
    } else {
      if (!batch_norm) add(matrix_stages | set_of<stages_of_x>, {kind::local, kind::grid});
      if (backward) add(matrix_stages | set_of<stages::second_dy>, {kind::stashing});
    }
    constexpr stage_set masked_residual = set_of<stages::residual> | set_of<stages::relu_mask>;
    // The end of a residual block. A general build takes twice the instructions for that, and is bound by them.
    if (has_extras && batch_norm && own.relu && (backward || !fusing))
      add(masked_residual | only_if(fusing, set_of<stages::second_dy>), {kind::local, kind::grid, kind::stashing},
          true);
    return list;
  }

  [[nodiscard]] constexpr register_builds small_groups() const {
    // An RMS norm costs a backward next to nothing. Forward has the kernel by pixel for its rows.
    return {tested(named & (tag == tag_kind::only ? named : only_if(backward, set_of<stages::rms>))), tested(named)};
  }

  [[nodiscard]] constexpr register_builds pixels() const {
    return {tested(named & ~set_of<stages_of_z>), tested(named)};
  }

private:
  static constexpr stage_set only_in_forward =
      set_of<stages::padding> | set_of<stages::plane_mean> | (set_of<stages_of_y> & ~narrow_formats);

  /// A build that tests at run time which of these stages a call has.
  [[nodiscard]] constexpr stage_choice tested(stage_set stages) const {
    stages &= ~(set_of<own_stage> | only_if(backward, only_in_forward) | only_if(!own.relu, set_of<stages::relu_mask>) |
                (backward ? set_of<stages::skip> : set_of<stages_of_dy>));
    stage_set tensors = own.tensors;
    for_each_stage(
        [&](stage_set stage, const stage_row& row) { tensors |= only_if((stages & stage) != 0, row.tensors); });
    // Backward reads a residual only to get the activation's input back.
    if (backward && (own.identity || (stages & set_of<stages::residual>) == 0)) tensors &= ~bit_of(residual_operand);
    tensors |= common_operands |
               only_if((stages & (backward ? rounded_stages<true> : rounded_stages<false>)) != 0, bit_of(sum_operand));
    tensors &= ~operands_with(operand_access::none, backward);
    const bool may_lack_own = backward && (stages & masking_stages) != 0;
    return {(tensors & (common_operands | own.tensors) & read_operands<true>) |
                only_if(!may_lack_own, set_of<own_stage>),
            stages | tensors | set_of<own_stage>};
  }

  /// A build for the calls that have all of these stages, and want all their outputs.
  [[nodiscard]] constexpr stage_choice present(stage_set stages) const {
    stage_set all = tested(stages & ~set_of<stages_of_shape>).possible;
    if (backward && (all & masking_stages) != 0) all &= ~(set_of<own_stage> | bit_of(residual_operand));
    if (backward && (all & rounded_stages<true>) != 0 && sum_is_dresidual(own, all)) all &= ~bit_of(dresidual_operand);
    // Matrices cost a step nothing, and a skip may turn out to be one. A tag that converts y also serves a plain dy.
    return {all & ~(set_of<stages_of_channels> | bit_of(skip_operand) | only_if(backward, narrow_formats)), all};
  }

  [[nodiscard]] constexpr bool suits(const tile_build& next) const {
    // A stash has room for x, dy and the mask.
    const stage_set others =
        set_of<stages_of_x> | stages_by_name | only_if(backward, read_in_both_walks<true> & ~common_operands);
    if (next.stashes()) return (own.relu || own.identity) && !next.stages.has(others);
    if (next.kind == build_kind::applying)
      return !backward && !next.fuses() && !next.stages.has(set_of<stages_of_statistics>);
    return next.kind != build_kind::broadcasting ||
           (backward &&
            !next.stages.has((all_operands & ~common_operands) | set_of<stages_of_statistics> | stages_by_name));
  }
};

/// The kernels that a call may choose from, whether nvcc has compiled them or NVRTC would.
struct build_menu {
  compiled_call call;
  compiled_walkers walkers;
  tile_builds plain_tiles, fusing_tiles; ///< They differ only under `with_fusions`.
  register_builds small_groups, pixels;

  constexpr build_menu(const compiled_call& compiled, compiled_walkers allowed)
      : call(compiled), walkers(allowed), plain_tiles(call.tiles(false)), fusing_tiles(call.tiles(has_two_lists())),
        small_groups(call.small_groups()), pixels(call.pixels()) {
    walkers.transposing &= can_transpose(plain_tiles.items[0].stages.possible);
  }

  [[nodiscard]] constexpr bool has_two_lists() const { return call.tag == tag_kind::with_fusions; }
  [[nodiscard]] constexpr const tile_builds& tiles(bool fusing) const {
    return fusing && has_two_lists() ? fusing_tiles : plain_tiles;
  }
  [[nodiscard]] constexpr bool names(stage_set any_of) const { return (call.named & any_of) != 0; }

  [[nodiscard]] constexpr bool has_pixels(bool is_general) const {
    if (!names(set_of<stages::sample_axes>)) return false;
    if (call.own.tensors != 0) return is_general;
    return !is_general || pixels.general.possible != pixels.lean.possible || pixels.general.has(matrix_stages);
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
