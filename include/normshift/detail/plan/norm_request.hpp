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

/// The [C] and [N, C] inputs. Kernels take this and the next two structs as they are.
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
};

/// Arrays with one entry for each mean.
struct domain_statistics {
  // Read: a mean, with either rstd or a variance.
  const void* given_mean = nullptr;
  const void* given_rstd = nullptr;
  const void* given_variance = nullptr;
  // Read by a backward that only applies.
  const void* given_sums = nullptr;
  const void* given_moments = nullptr;
  int given_parts = 0;

  void* mean = nullptr;
  void* rstd = nullptr;
  void* totals = nullptr; ///< `moments` in forward, `gradient_sums` in backward.
  void* running_mean = nullptr;
  void* running_var = nullptr;

  double epsilon = 0;
  double momentum = 0;
  variance_kind variance = variance_kind::population;
  variance_kind running_variance = variance_kind::population;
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
    return result.data != nullptr || dresidual.data != nullptr || gradients.dbias.data != nullptr || writes_mask;
  }

  [[nodiscard]] bool wants_channel_sums() const {
    return gradients.dgamma != nullptr || gradients.dbeta != nullptr || gradients.dscale.data != nullptr ||
           gradients.dshift.data != nullptr;
  }

  [[nodiscard]] bool reduces() const {
    if (phase == norm_phase::apply_only) return false;
    return !frozen || (backward && (wants_channel_sums() || statistics.totals != nullptr));
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
