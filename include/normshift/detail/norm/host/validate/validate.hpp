// Everything that can be wrong with a norm call's arguments.
#pragma once

#include "footprints.hpp"
#include "tensors.hpp"

#include <limits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline void check_converted_dy(argument_checker& check, const norm_request& request, number_format format) {
  check.require(request.element_bytes == 4 && (format == number_format::f16 || format == number_format::bf16),
                "converted_dy must be f16 or bf16, for an x of float");
  check.require(!request.is_given_twice, "converted_dy takes the place of dy, which must be null");
  check.require(!request.summed && !request.folds_border(),
                "converted_dy cannot be combined with dy2, or with a border that repeats pixels");
}

/// Before anything that asks how wide y is.
inline void check_conversion(argument_checker& check, const norm_request& request, number_format format) {
  check.require(format >= number_format::f16 && format <= number_format::e5m2,
                "converted_y.format (%d) is not one of its named values", static_cast<int>(format));
  check.require(!request.is_given_twice, "converted_y takes the place of y, which must be null");
  check.require(request.element_bytes < 8, "converted_y cannot be combined with an x of double");
  check.require(!request.summed || request.keeps_sum, "converted_y cannot be combined with a skip without its sum");
  check.finite("converted_y.scale", request.conversion.scale.value);
  check.aligned("converted_y.device_scale", request.conversion.device_scale, sizeof(float));
  check.aligned("converted_y.amax", request.conversion.amax, sizeof(float));
}

inline void check_plane_mean(argument_checker& check, const norm_request& request) {
  const tensor_desc x = fold_samples(request.x(), request.sample_axes);
  check.require(x.rank > 2 && (request.elements() > 0 || x.sizes[0] * x.sizes[1] == 0),
                "plane_mean needs planes that have elements, and cannot be combined with statistics by pixel");
  check.require(request.phase == norm_phase::whole, "plane_mean cannot be combined with split phases");
  check.require(request.touches(result_operand) || request.elements() == 0, "plane_mean is given but y is null");
  // They go from one launch to the next.
  const bool saves = request.statistics.mean != nullptr && request.statistics.rstd != nullptr;
  check.require(!request.batch_norm || request.frozen || saves || request.elements() == 0,
                "a batch norm's plane_mean needs mean and rstd");
}

inline void check_fusions(argument_checker& check, const norm_request& request) {
  const int spatial_axes = request.x().rank - 2;
  check.require(request.sample_axes >= 0 && request.sample_axes <= spatial_axes,
                "sample_axes (%d) must be from 0 to %d", request.sample_axes, spatial_axes);
  const epsilon_mode mode = request.statistics.epsilon_mode;
  check.require(mode == epsilon_mode::added_to_variance || mode == epsilon_mode::least_length,
                "epsilon_mode (%d) is not one of its named values", static_cast<int>(mode));
  check.require(request.has_usual_statistics() || (request.phase == norm_phase::whole && !request.moving),
                "split phases and moving statistics need subtract_mean, and epsilon added to the variance");
  check.require(request.relu_mask == nullptr || (request.sample_axes == 0 && (request.backward || !request.summed)),
                "relu_mask cannot be combined with skip, sum or sample_axes");
  check.require(!request.touches(dsum_operand) || request.touches(result_operand), "dsum is given but dx is null");
  check.require(request.normalises || (request.phase == norm_phase::whole && !request.moving),
                "normalise = false cannot be combined with split phases or moving statistics");
  check.require(request.relu_mask == nullptr || !is_upsampled(request.x()),
                "relu_mask cannot be combined with an upsampled x");
  if (request.has_plane_mean()) check_plane_mean(check, request);
  // The folded dy waits in dx.
  check.require(!request.folds_border() || request.elements() == 0 ||
                    (request.touches(result_operand) && !request.touches(dx2_operand)),
                "the backward of replicate and reflect needs dx, and cannot be combined with dx2 or a reducing phase");
}

inline void check_residual(argument_checker& check, const norm_request& request) {
  const residual_mode mode = request.residual_mode;
  check.require(mode >= residual_mode::none && mode <= residual_mode::after_activation,
                "residual_mode (%d) is not one of its named values", static_cast<int>(mode));
  if (mode == residual_mode::none) {
    for (const operand which : {residual_operand, dresidual_operand}) {
      const void* const given = request.operands[which].data;
      check.require(given == nullptr, "%s (%p) is given but residual_mode is none", use_of(which, true).name, given);
    }
  }
  if (request.relu_mask == nullptr) return;
  check.require(request.own.relu, "relu_mask (%p) needs the relu activation",
                static_cast<const void*>(request.relu_mask));
  check.aligned("relu_mask", request.relu_mask, 4);
  check.distinct_elements({"x, whose offsets index relu_mask,", &request.operands[x_operand]});
}

inline void check_channel_arrays(argument_checker& check, const norm_request& request) {
  const channel_inputs& inputs = request.channels;
  const channel_gradients& gradients = request.gradients;
  const int parameter_bytes = inputs.float_parameters ? 4 : request.element_bytes;
  check.aligned("gamma", inputs.gamma, parameter_bytes);
  check.aligned("beta", inputs.beta, parameter_bytes);
  check.aligned("dgamma", gradients.dgamma, parameter_bytes);
  check.aligned("dbeta", gradients.dbeta, parameter_bytes);
  check.finite("gradient_scale", gradients.gradient_scale);

  const int64_t samples = request.samples();
  const auto matrix = [&](const char* name, const auto& view, int64_t min_stride) {
    if (view.data == nullptr) return;
    check.aligned(name, view.data, request.element_bytes);
    check.require(view.row_stride >= min_stride, "%s.row_stride (%lld) must be at least %lld", name,
                  printable(view.row_stride), printable(min_stride));
    check.require(product_fits(samples, view.row_stride), "%s.row_stride (%lld) overflows", name,
                  printable(view.row_stride));
  };
  const int64_t row = samples > 1 ? request.x().sizes[1] : 0;
  for (int i = 0; i < stage_matrices::size; ++i) matrix(names_of<stage_matrices>[i], inputs.matrices[i], 0);
  for (int i = 0; i < plane_sum_kinds; ++i) matrix(name_of_plane_sum(request, i), gradients.plane_sums[i], row);
}

/// What `merge_moments` has in common with the norms.
inline void check_statistics(argument_checker& check, const domain_statistics& statistics, int bytes) {
  check.epsilon(statistics.epsilon);
  check.finite("momentum", statistics.momentum);
  for (const variance_kind kind : {statistics.variance, statistics.running_variance}) {
    check.require(kind == variance_kind::population || kind == variance_kind::unbiased,
                  "a variance_kind (%d) is not one of its named values", static_cast<int>(kind));
  }
  check.aligned("mean", statistics.mean, bytes);
  check.aligned("rstd", statistics.rstd, bytes);
  check.aligned("running_mean", statistics.running_mean, bytes);
  check.aligned("running_var", statistics.running_var, bytes);
  check.aligned("the array of totals", statistics.totals, bytes);
}

inline void check_required_statistics(argument_checker& check, const norm_request& request) {
  const domain_statistics& statistics = request.statistics;
  const tensor_desc& x = request.x();
  const bool has_elements = request.elements() > 0;
  const bool has_domains = x.sizes[1] > 0 && (request.batch_norm || request.samples() > 0);
  const auto required = [&](const char* name, const void* pointer, bool needed) {
    check.require(pointer != nullptr || !needed, "%s is null, and this call needs it", name);
    check.aligned(name, pointer, statistic_bytes(request.element_bytes));
  };

  if (request.moving) {
    required("running_mean", request.frozen ? statistics.given_mean : statistics.running_mean, has_domains);
    required("running_var", request.frozen ? statistics.given_variance : statistics.running_var, has_domains);
  } else if ((request.backward || request.phase == norm_phase::apply_only) && request.normalises) {
    required("mean", statistics.given_mean, has_elements && request.subtracts_mean);
    required("rstd", statistics.given_rstd, has_elements);
  }
  if (request.phase == norm_phase::reduce_only) {
    required(request.backward ? "sums" : "local", statistics.totals, has_domains);
  }
  if (request.phase == norm_phase::apply_only && request.backward && !request.frozen) {
    required("whole.sums", statistics.given_sums, has_elements);
    required("whole.merged", statistics.given_moments, has_elements);
    check.require(statistics.given_parts >= 1, "whole.parts (%d) must be at least 1", statistics.given_parts);
    check.require(!check.ok() || product_fits(statistics.given_parts, statistic_count(request)),
                  "whole.parts (%d) overflows", statistics.given_parts);
  }
}

inline void check_options(argument_checker& check, const options& chosen) {
  check.require(chosen.schedule >= schedule::automatic && chosen.schedule <= schedule::grid,
                "options.schedule (%d) is not one of its named values", static_cast<int>(chosen.schedule));
  check.require(chosen.schedule != schedule::grid || chosen.allow_grid_barrier,
                "options.schedule is grid but options.allow_grid_barrier is false");
  check.require(chosen.reserved_sms >= 0, "options.reserved_sms (%d) must not be negative", chosen.reserved_sms);
  check.require(chosen.plan_variant >= 0, "options.plan_variant (%d) must not be negative", chosen.plan_variant);
}

inline status validate(const norm_request& request, const workspace& scratch) {
  argument_checker check;
  if (request.format) (request.backward ? check_converted_dy : check_conversion)(check, request, *request.format);
  check_norm_tensors(check, request);
  if (!request.batch_norm) {
    const int64_t channels = request.x().sizes[1];
    check.require(request.groups >= 1, "groups (%lld) must be at least 1", printable(request.groups));
    check.require(request.groups < 1 || channels % request.groups == 0, "groups (%lld) must divide channels (%lld)",
                  printable(request.groups), printable(channels));
  }
  if (!check.ok()) return check.result();
  check_fusions(check, request);
  check_residual(check, request);
  check_channel_arrays(check, request);
  check_statistics(check, request.statistics, statistic_bytes(request.element_bytes));
  check_required_statistics(check, request);
  check_options(check, request.options);
  if (!check.ok()) return check.result();

  const std::size_t needed = workspace_bound(request);
  if (scratch.bytes < needed) {
    return failure(status_code::workspace_too_small, "workspace.bytes (%zu) must be at least %zu", scratch.bytes,
                   needed);
  }
  check.require(scratch.data != nullptr || needed == 0, "workspace.data is null, and this call needs %zu bytes",
                needed);
  if (check.ok()) check_footprints(check, request, {scratch.data, needed});
  return check.result();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
