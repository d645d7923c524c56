// One untyped description of any norm call, so that validation, planning and kernels exist once.
#pragma once

#include "../../../../options.hpp"
#include "../../../host/argument_checker.hpp"
#include "../../device/small_arrays.hpp"

#include <numeric>
#include <optional>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline constexpr operand skip_operand = operand_of<stages::skip::tensor>;
inline constexpr operand dsum_operand = operand_of<stages::sum::dsum>;
inline constexpr operand residual_operand = operand_of<stages::residual::tensor>;
inline constexpr operand dresidual_operand = operand_of<stages::residual::dtensor>;
inline constexpr operand scale_map_operand = operand_of<stages::scale_map::tensor>;
inline constexpr operand dscale_map_operand = operand_of<stages::scale_map::dscale>;
inline constexpr operand shift_map_operand = operand_of<stages::shift_map::tensor>;
inline constexpr operand dshift_map_operand = operand_of<stages::shift_map::dtensor>;
inline constexpr operand dy2_operand = operand_of<stages::second_dy::dy2>;

/// A set of operands to loop over. Most calls have two or three, so that is far quicker than to ask about each.
struct operand_range {
  stage_set set;

  [[nodiscard]] operand_range begin() const { return *this; }
  [[nodiscard]] static operand_range end() { return {0}; }
  bool operator!=(const operand_range& other) const { return set != other.set; }
  int operator*() const { return size_of(~set & (set - 1)); }
  void operator++() { set &= set - 1; }
};

/// What the host knows of a call's own stage.
struct own_summary {
  bool relu = false;
  bool identity = false;
  stage_set tensors = 0;
  const char* const* names = nullptr; ///< By operand.
};

/// Which part of the work a call does.
enum class norm_phase {
  whole,       ///< Reduce, then apply.
  reduce_only, ///< Write the totals for someone else to merge.
  apply_only,  ///< The totals are given.
};

/// The [C] and [N, C] inputs.
struct channel_inputs : matrix_sources {
  const void* gamma = nullptr;
  const void* beta = nullptr;
  bool float_parameters = false; ///< Otherwise they have the element type.
};

/// See batch_parts.hpp.
struct batch_part {
  uint64_t* carry = nullptr; ///< The folded shares of dgamma and dbeta so far. Null for a batch that is taken whole.
  bool is_first = true;
  bool is_last = true;
};

/// See sample_axes.hpp. After every `samples` samples, each operand skips its gap.
struct sample_gaps {
  int64_t samples = 0;
  int64_t bytes[operand_count] = {};
};

/// What is left of y's padding in a request for its interior. The launch that writes the ends of the rows says so here.
struct pending_border {
  int64_t before = 0;
  int64_t after = 0;
  padding_mode mode = padding_mode::zeros;
  bool has_row_ends = false;
};

struct norm_request {
  bool batch_norm = false;
  bool backward = false;
  norm_phase phase = norm_phase::whole;
  bool frozen = false; ///< The statistics do not depend on x.
  bool moving = false; ///< Forward normalises with the running statistics.
  int element_bytes = 0;
  int64_t groups = 0;

  untyped_view operands[operand_count]; ///< Only `bind` gives one data, or takes that away.
  stage_set with_data = 0;
  stage_set upsampled = 0;
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  const std::uint8_t* relu_mask = nullptr;
  own_summary own;

  channel_inputs channels;
  channel_gradients gradients;
  domain_statistics statistics;
  NORMSHIFT_NAMESPACE::options options;
  batch_part part;

  // The fusions.
  bool summed = false;    ///< A rounded sum stands in for x or dy.
  bool keeps_sum = false; ///< The caller wants all of `sum_operand`. Otherwise that is room for the call's own use.
  bool subtracts_mean = true;
  int sample_axes = 0;
  NORMSHIFT_NAMESPACE::padding padding;
  const sample_gaps* gaps = nullptr;
  pending_border* border = nullptr;
  untyped_view cache, next_cache;
  int64_t cached_frames = 0;
  int64_t join = 0;        ///< The first channel of x2 and dx2.
  stage_set described = 0; ///< x2 and the maps are there if they have sizes or a gradient, and then cannot be null.
  bool scale_map_plus_one = false;
  bool is_given_twice = false;         ///< The converted operand, in both its fields.
  std::optional<number_format> format; ///< Of that.
  conversion_parameters conversion;
  bool normalises = true;
  bool has_channel_statistics = false; ///< A group norm's given ones are [C], as a batch norm's are.

  template <class T = const void>
  void bind(int which, const tensor_view<T>& view) {
    operands[which].data = view.data;
    operands[which].desc = view.desc;
    with_data = (with_data & ~bit_of(which)) | only_if(view.data != nullptr, bit_of(which));
    upsampled = (upsampled & ~bit_of(which)) | only_if(is_upsampled(view.desc), bit_of(which));
  }

  [[nodiscard]] const tensor_desc& x() const { return operands[x_operand].desc; }
  [[nodiscard]] bool writes(int which) const { return (written() & bit_of(which)) != 0; }
  [[nodiscard]] stage_set written() const {
    return backward ? written_operands<true> | bit_of(dx2_operand) : written_operands<false>;
  }

  [[nodiscard]] int bytes_of(int which) const {
    return format && which == convertible() ? bytes_of_format(*format) : element_bytes;
  }
  [[nodiscard]] operand convertible() const { return backward ? dy_operand : result_operand; }
  [[nodiscard]] bool converts_dy() const { return backward && format; }
  [[nodiscard]] bool upsamples() const { return upsampled != 0 && (upsampled & touched().set) != 0; }

  /// It is the plane sum of forward's result, as `dbias` is of backward's.
  [[nodiscard]] bool has_plane_mean() const { return !backward && gradients.of_dx(); }

  [[nodiscard]] bool is_in_dx_parts(int which) const {
    return touches(dx2_operand) && (which == result_operand || (which == sum_operand && !keeps_sum));
  }

  /// The operand with only the elements that it has in memory.
  [[nodiscard]] untyped_view part_of(int which) const {
    untyped_view view = operands[which];
    if ((upsampled & bit_of(which)) != 0) view.desc = without_repeats(view.desc);
    if (join == 0) return view;
    if (which == x2_operand || which == dx2_operand) view.desc.sizes[1] -= join;
    if (which == x_operand ? touches(x2_operand) : is_in_dx_parts(which)) view.desc.sizes[1] = join;
    return view;
  }

  /// Of x, which must be valid.
  [[nodiscard]] int64_t elements() const {
    return std::accumulate(x().sizes, x().sizes + x().rank, int64_t{1}, [](int64_t a, int64_t b) { return a * b; });
  }

  [[nodiscard]] int64_t samples() const {
    return sample_axes == 0 ? x().sizes[0] : fold_samples(x(), sample_axes).sizes[0];
  }

  [[nodiscard]] bool has_padding() const {
    int64_t widths = 0;
    for (int axis = 0; axis < max_rank - 2; ++axis) widths |= padding.before[axis] | padding.after[axis];
    return widths != 0;
  }

  [[nodiscard]] bool has_border() const { return has_padding() || next_cache.data != nullptr; }
  [[nodiscard]] bool folds_border() const { return backward && padding.mode != padding_mode::zeros && has_padding(); }

  [[nodiscard]] bool is_padded(int which) const {
    return (backward ? which == dy_operand || which == dy2_operand : which == result_operand) && has_padding();
  }

  [[nodiscard]] bool has_usual_statistics() const {
    return subtracts_mean && statistics.epsilon_mode == epsilon_mode::added_to_variance;
  }

  [[nodiscard]] bool needs_fusing_build() const {
    return summed || touches(dsum_operand) || !has_usual_statistics() || gaps != nullptr;
  }

  [[nodiscard]] bool wants_batch_invariance() const { return options.batch_invariant && !batch_norm; }

  /// The operands that the call reads or writes. A valid request has them, unless they are empty.
  [[nodiscard]] operand_range touched() const {
    return {((with_data | required()) & ~bit_of(residual_operand)) |
            only_if(reads_residual(), bit_of(residual_operand))};
  }

  [[nodiscard]] bool touches(int which) const { return (touched().set & bit_of(which)) != 0; }

  [[nodiscard]] stage_set required() const {
    return bit_of(x_operand) | only_if(backward, bit_of(dy_operand)) | (own.tensors & read_operands<true>) | described;
  }

  [[nodiscard]] operand_range outputs() const { return {touched().set & written()}; }

  /// One stage serves both directions and every phase, so a call takes only those of its tensors that it has a use for.
  void bind_own(int which, const untyped_view& view) {
    if ((backward && phase != norm_phase::reduce_only) || (read_operands<true> & bit_of(which)) != 0) bind(which, view);
  }

  [[nodiscard]] const char* name_of(int which) const {
    if (format && which == convertible()) return backward ? "converted_dy" : "converted_y";
    return (own.tensors & bit_of(which)) != 0 ? own.names[which] : use_of(which, backward).name;
  }

  /// The operands that it touches, and the stages that it runs.
  [[nodiscard]] NORMSHIFT_OUT_OF_LINE stage_set stages() const {
    stage_set used = touched().set;
    if (backward && keeps_sum) used |= set_of<stages::residual> | set_of<stages::residual_after_activation>;
    if ((used & ~common_operands) != 0)
      for_each_stage([&](stage_set stage, const stage_row& row) { used |= only_if((used & row.tensors) != 0, stage); });
    used &= ~(residual_mode == residual_mode::after_activation ? set_of<stages::residual>
                                                               : set_of<stages::residual_after_activation>);
    used &= ~(scale_map_plus_one ? set_of<stages::scale_map> : set_of<stages::scale_map_plus_one>);
    if (format) used |= set_of<stages::to_f16> << (static_cast<unsigned>(*format) % stages_of_y::size);

    const auto has = [&](auto matrix) { return channels.matrices[matrix_of<decltype(matrix)>].data != nullptr; };
    const bool modulates = has(stages::modulation::scale{}) || has(stages::modulation::shift{}) || gradients.of_dz();
    return used | only_if(has(stages::bias::matrix{}) || (backward && gradients.of_dx()), set_of<stages::bias>) |
           only_if(has_plane_mean(), set_of<stages::plane_mean>) | only_if(upsamples(), set_of<stages::upsampling>) |
           only_if(summed && !backward, set_of<stages::sum>) | only_if(modulates, set_of<stages::modulation>) |
           only_if(relu_mask != nullptr, set_of<stages::relu_mask>) |
           only_if(!backward || relu_mask == nullptr, set_of<own_stage>) |
           only_if(!subtracts_mean, set_of<stages::rms>) |
           only_if(statistics.epsilon_mode == epsilon_mode::least_length, set_of<stages::least_length>);
  }

  [[nodiscard]] bool reads_residual() const {
    if (backward) return residual_mode == residual_mode::before_activation && relu_mask == nullptr && !own.identity;
    return residual_mode != residual_mode::none && phase != norm_phase::reduce_only;
  }

  /// Views that overlap have the same start, or the request is not valid.
  [[nodiscard]] bool works_in_place() const {
    for (const int output : outputs()) {
      for (const int other : touched()) {
        if (other != output && operands[other].data == operands[output].data) return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool applies() const { return outputs().set != 0 || (relu_mask != nullptr && !backward); }

  /// Whether the result needs totals that this call has to work out.
  [[nodiscard]] bool needs_own_totals() const { return !frozen && phase != norm_phase::apply_only; }

  [[nodiscard]] bool reduces() const {
    return needs_own_totals() || statistics.totals != nullptr || gradients.of_parameters() || gradients.of_dz() ||
           (backward && gradients.of_dx());
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
