// One untyped description of any norm call, so that validation, planning and kernels exist once.
#pragma once

#include "../../../../options.hpp"
#include "../../../host/argument_checker.hpp"
#include "../../device/operands.hpp"
#include "../../device/small_arrays.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Which part of the work a call does.
enum class norm_phase {
  whole,       ///< Reduce, then apply.
  reduce_only, ///< Write the totals for someone else to merge.
  apply_only,  ///< The totals are given.
};

/// The [C] and [N, C] inputs.
struct channel_inputs : modulation_sources {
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

struct norm_request {
  bool batch_norm = false;
  bool backward = false;
  norm_phase phase = norm_phase::whole;
  bool frozen = false; ///< The statistics do not depend on x.
  bool moving = false; ///< Forward normalises with the running statistics.
  int element_bytes = 0;
  int64_t groups = 0;

  untyped_view operands[operand_count];
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  const std::uint8_t* relu_mask = nullptr;
  bool relu = false;
  bool identity = false;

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

  [[nodiscard]] const tensor_desc& x() const { return operands[x_operand].desc; }
  [[nodiscard]] bool writes(int which) const { return use_of(which, backward).access == operand_access::written; }

  [[nodiscard]] int64_t samples() const { return fold_samples(x(), sample_axes).sizes[0]; }

  [[nodiscard]] bool has_padding() const {
    int64_t widths = 0;
    for (int axis = 0; axis < max_rank - 2; ++axis) widths |= padding.before[axis] | padding.after[axis];
    return widths != 0;
  }

  [[nodiscard]] bool is_padded(int which) const {
    return (backward ? which == dy_operand || which == addend_operand : which == result_operand) && has_padding();
  }

  [[nodiscard]] bool has_usual_statistics() const {
    return subtracts_mean && statistics.epsilon_mode == epsilon_mode::added_to_variance;
  }

  [[nodiscard]] bool needs_fusing_build() const {
    return summed || touches(dsum_operand) || !has_usual_statistics() || gaps != nullptr;
  }

  [[nodiscard]] bool uses_fusions() const { return needs_fusing_build() || sample_axes != 0 || has_padding(); }

  [[nodiscard]] bool wants_batch_invariance() const { return options.batch_invariant && !batch_norm; }

  /// Whether the call reads or writes this operand. A valid request then has it, unless it is empty.
  [[nodiscard]] bool touches(int which) const {
    if (which == residual_operand) return reads_residual();
    return use_of(which, backward).required || operands[which].data != nullptr;
  }

  [[nodiscard]] bool reads_residual() const {
    if (backward) return residual_mode == residual_mode::before_activation && relu_mask == nullptr && !identity;
    return residual_mode != residual_mode::none && phase != norm_phase::reduce_only;
  }

  /// Views that overlap have the same start, or the request is not valid.
  [[nodiscard]] bool works_in_place() const {
    for (int output = 0; output < operand_count; ++output) {
      for (int other = 0; other < operand_count && writes(output) && touches(output); ++other) {
        if (other != output && touches(other) && operands[other].data == operands[output].data) return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool applies() const {
    bool any_output = relu_mask != nullptr && !backward;
    for (int which = 0; which < operand_count; ++which) any_output |= writes(which) && touches(which);
    return any_output;
  }

  /// Whether the result needs totals that this call has to work out.
  [[nodiscard]] bool needs_own_totals() const { return !frozen && phase != norm_phase::apply_only; }

  [[nodiscard]] bool reduces() const {
    return needs_own_totals() || statistics.totals != nullptr || gradients.of_parameters() ||
           gradients.of_modulation() || gradients.of_bias();
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
