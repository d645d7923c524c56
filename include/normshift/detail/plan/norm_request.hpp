// One untyped description of any norm call, so that validation, planning and kernels exist once.
#pragma once

#include "../../norm_types.hpp"
#include "../../options.hpp"
#include "argument_checker.hpp"

#include <cstdint>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Which part of the work a call does.
enum class norm_phase {
  whole,       ///< Reduce, then apply.
  reduce_only, ///< Write the totals for someone else to merge.
  apply_only,  ///< The totals are given.
};

/// The [C] and [N, C] inputs.
struct channel_inputs {
  const void* gamma = nullptr;
  const void* beta = nullptr;
  bool float_parameters = false; ///< Otherwise they have the element type.
  sample_channel_view<const void> bias, scale, shift;
};

struct channel_gradients {
  void* dgamma = nullptr;
  void* dbeta = nullptr;
  bool accumulate = false;
  double gradient_scale = 1;
  sample_channel_view<void> dbias, dscale, dshift;

  [[nodiscard]] bool of_parameters() const { return dgamma != nullptr || dbeta != nullptr; }
  [[nodiscard]] bool of_modulation() const { return dscale.data != nullptr || dshift.data != nullptr; }
  [[nodiscard]] bool of_bias() const { return dbias.data != nullptr; }
};

/// Arrays with one entry for each mean.
struct domain_statistics {
  double epsilon = 0;
  variance_kind variance = variance_kind::population;
  variance_kind running_variance = variance_kind::population;
  double momentum = 0;

  void* mean = nullptr;
  void* rstd = nullptr;
  void* totals = nullptr; ///< `moments` in forward, `gradient_sums` in backward.
  void* running_mean = nullptr;
  void* running_var = nullptr;

  // Read: a mean, with either rstd or a variance.
  const void* given_mean = nullptr;
  const void* given_rstd = nullptr;
  const void* given_variance = nullptr;
  // Read by a backward that only applies.
  const void* given_sums = nullptr;
  const void* given_moments = nullptr;
  int given_parts = 0;
};

struct norm_request {
  bool batch_norm = false;
  bool backward = false;
  norm_phase phase = norm_phase::whole;
  bool frozen = false; ///< The statistics do not depend on x.
  bool moving = false; ///< Forward normalises with the running statistics.
  int element_bytes = 0;
  int64_t groups = 0;

  untyped_view x, dy, residual;
  untyped_view result; ///< y or dx.
  untyped_view dresidual;
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  const std::uint8_t* relu_mask = nullptr;
  bool relu = false;
  bool identity = false;

  channel_inputs channels;
  channel_gradients gradients;
  domain_statistics statistics;
  NORMSHIFT_NAMESPACE::options options;

  [[nodiscard]] bool reads_residual() const {
    if (backward) return residual_mode == residual_mode::before_activation && relu_mask == nullptr && !identity;
    return residual_mode != residual_mode::none && phase != norm_phase::reduce_only;
  }

  [[nodiscard]] bool applies() const {
    const bool writes_mask = relu_mask != nullptr && !backward;
    return result.data != nullptr || dresidual.data != nullptr || writes_mask;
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
