// Everything that can be wrong with a norm call's arguments.
#pragma once

#include "../../../core/workspace_bound.hpp"
#include "../../../host/footprints.hpp"
#include "request.hpp"

#include <limits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The workspace that the caller has to provide for this request.
NORMSHIFT_OUT_OF_LINE inline std::size_t workspace_bound(const norm_request& request) {
  if (!request.backward && !request.reduces() && !request.has_plane_mean()) return 0;
  if (request.batch_norm) return batch_norm_workspace_bound(request.x(), request.element_bytes);
  return group_norm_workspace_bound(request.x(), request.sample_axes, request.groups, request.element_bytes,
                                    request.backward);
}

/// What its tiles may use, if they take the whole batch at once.
inline std::size_t tile_workspace_bound(const norm_request& request) {
  if (request.batch_norm || !request.backward) return workspace_bound(request);
  return group_norm_tile_bound(request.x(), request.groups, request.element_bytes, true);
}

/// N * G or C. The sizes and `groups` must be valid.
inline int64_t statistic_count(const norm_request& request) {
  const tensor_desc& x = request.x();
  return request.batch_norm || x.sizes[1] == 0 ? x.sizes[1] : request.samples() * request.groups;
}

/// Returns x with the sizes that the padding gives it. x must be well formed.
inline untyped_view check_padding(argument_checker& check, const norm_request& request) {
  untyped_view padded = request.operands[x_operand];
  const padding& border = request.padding;
  const int64_t most_cached = padded.desc.rank > 2 ? std::max<int64_t>(0, border.before[0]) : 0;
  check.require(request.cached_frames >= 0 && request.cached_frames <= most_cached,
                "the cached frames (%lld) must be from 0 to padding.before[0] (%lld)", printable(request.cached_frames),
                printable(most_cached));
  if (!request.has_padding() || !check.ok()) return padded;
  check.require(border.mode >= padding_mode::zeros && border.mode <= padding_mode::reflect,
                "padding.mode (%d) is not one of its named values", static_cast<int>(border.mode));
  for (int axis = 0; check.ok() && axis < max_rank - 2; ++axis) {
    int64_t& size = padded.desc.sizes[2 + axis];
    const int64_t cached = axis == 0 ? (std::min)(request.cached_frames, max_elements) : 0;
    size += cached;
    int64_t most = border.mode == padding_mode::reflect ? std::max<int64_t>(0, size - 1) : max_elements;
    if (2 + axis >= padded.desc.rank || (size == 0 && border.mode != padding_mode::zeros)) most = 0;
    for (const int64_t width : {border.before[axis] - cached, border.after[axis]}) {
      check.require(width >= 0 && width <= most, "padding of spatial axis %d (%lld) must be from 0 to %lld", axis,
                    printable(width), printable(most));
      if (check.ok()) size += width;
    }
  }
  return padded;
}

/// The padding must be valid.
inline void check_caches(argument_checker& check, const norm_request& request) {
  const int bytes = request.element_bytes;
  for (const named_view cache : {named_view{"cache", &request.cache}, named_view{"next_cache", &request.next_cache}}) {
    if (cache.view->data == nullptr) continue;
    untyped_view model = request.operands[x_operand];
    model.desc.sizes[2] = cache.view->desc.sizes[2];
    check.tensor(cache, {"x", &model}, 3, bytes);
    check.require(!request.format, "%s cannot be combined with converted_y", cache.name);
  }
  if (request.next_cache.data == nullptr || !check.ok()) return;
  const int64_t frames = request.padding.before[0] + request.x().sizes[2];
  check.require(request.next_cache.desc.sizes[2] <= frames,
                "next_cache has %lld frames, and y only %lld up to its last",
                printable(request.next_cache.desc.sizes[2]), printable(frames));
  check.require(request.touches(result_operand), "next_cache is given but y is null");
  check.distinct_elements({"next_cache", &request.next_cache});
}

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

inline void check_norm_tensors(argument_checker& check, const norm_request& request) {
  const auto named = [&](int which) { return named_view{request.name_of(which), &request.operands[which]}; };
  const int bytes = request.element_bytes;
  const auto may_repeat = [&](int which) {
    const bool is_joined = which == x2_operand || (which == x_operand && request.touches(x2_operand));
    return !request.writes(which) && !is_joined && which != dy_operand && which != dy2_operand;
  };
  check.tensor(named(x_operand), named(x_operand), 2, bytes, may_repeat(x_operand));
  const untyped_view padded = check_padding(check, request);
  const auto check_shape = [&](int which) {
    check.tensor(named(which), request.is_padded(which) ? named_view{"(x padded)", &padded} : named(x_operand), 2,
                 request.bytes_of(which), may_repeat(which));
  };
  // An output may hold a sum between the walks, so it can then take the place only of what the sum is made of.
  const auto may_replace = [&](int output, int input) {
    const bool makes_sum = use_of(input, request.backward).access == operand_access::first_walk ||
                           input == (request.backward ? dy_operand : x_operand);
    return !request.writes(input) && request.is_padded(output) == request.is_padded(input) &&
           (!request.summed || makes_sum) && !request.folds_border() && !is_upsampled(request.operands[input].desc);
  };
  const operand_range touched = request.touched();
  for (const int input : touched) {
    if (input != x_operand && !request.writes(input)) check_shape(input);
  }
  for (const int output : request.outputs()) {
    check_shape(output);
    if (!check.ok()) return;
    const untyped_view written = request.part_of(output);
    check.distinct_elements({request.name_of(output), &written});
    for (const int other : touched) {
      // Later outputs are not known to be well formed yet, and will look back at this one.
      if (request.writes(other) && other >= output) continue;
      if (request.bytes_of(other) != request.bytes_of(output)) continue; // Those are for `check_footprints`.
      const untyped_view part = request.part_of(other);
      check.apart({request.name_of(output), &written}, {{request.name_of(other), &part}}, bytes,
                  may_replace(output, other));
    }
  }
  if (check.ok()) check_caches(check, request);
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

inline const char* name_of_plane_sum(const norm_request& request, int kind) {
  return request.backward ? plane_sum_names[kind] : "plane_mean";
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

inline void add_written_statistics(footprints& memory, const domain_statistics& statistics, int64_t bytes) {
  memory.array("rstd", memory_use::write, statistics.rstd, bytes);
  memory.array("running_mean", memory_use::write, statistics.running_mean, bytes);
  memory.array("running_var", memory_use::write, statistics.running_var, bytes);
}

inline void add_statistics(footprints& memory, const norm_request& request) {
  const domain_statistics& statistics = request.statistics;
  const int64_t bytes = statistic_count(request) * statistic_bytes(request.element_bytes);
  // A call that normalises with the running mean saves that very value, so it may as well save it there.
  const void* const used_mean = request.frozen ? statistics.given_mean : statistics.running_mean;
  if (!request.moving || statistics.mean != used_mean) memory.array("mean", memory_use::write, statistics.mean, bytes);
  add_written_statistics(memory, statistics, bytes);
  memory.array(request.backward ? "sums" : "local", memory_use::write, statistics.totals,
               (request.backward ? 2 : 3) * bytes);
  memory.array(request.moving ? "running_mean" : "mean", memory_use::read, statistics.given_mean, bytes);
  memory.array("rstd", memory_use::read, statistics.given_rstd, bytes);
  memory.array("running_var", memory_use::read, statistics.given_variance, bytes);
  if (request.frozen) return;
  memory.array("whole.sums", memory_use::read, statistics.given_sums, 2 * bytes * statistics.given_parts);
  memory.array("whole.merged", memory_use::read, statistics.given_moments, 3 * bytes);
}

/// Everything else about the request must be valid. `scratch` is the part of the workspace that the call may use.
inline void check_footprints(argument_checker& check, const norm_request& request, const workspace& scratch) {
  const int bytes = request.element_bytes;
  const int64_t channels = request.x().sizes[1];
  footprints memory;
  memory.array("workspace", memory_use::write, scratch.data, static_cast<int64_t>(scratch.bytes));
  for (const int which : request.touched()) {
    memory.tensor(request.name_of(which), request.writes(which) ? memory_use::write : memory_use::read,
                  request.part_of(which), request.bytes_of(which));
  }
  memory.lone_tensor("cache", memory_use::read, request.cache, bytes);
  memory.lone_tensor("next_cache", memory_use::write, request.next_cache, bytes);
  memory.array("converted_y.device_scale", memory_use::read, request.conversion.device_scale, sizeof(float));
  memory.array("converted_y.amax", memory_use::write, request.conversion.amax, sizeof(float));
  if (request.relu_mask != nullptr) {
    memory.array("relu_mask", request.backward ? memory_use::read : memory_use::write, request.relu_mask,
                 static_cast<int64_t>(mask_bytes(request.x(), bytes)));
  }

  const int64_t parameter_bytes = channels * (request.channels.float_parameters ? 4 : bytes);
  memory.array("gamma", memory_use::read, request.channels.gamma, parameter_bytes);
  memory.array("beta", memory_use::read, request.channels.beta, parameter_bytes);
  memory.array("dgamma", memory_use::write, request.gradients.dgamma, parameter_bytes);
  memory.array("dbeta", memory_use::write, request.gradients.dbeta, parameter_bytes);
  const auto matrix = [&](const char* name, memory_use use, const auto& view) {
    memory.matrix(name, use, view.data, request.samples(), view.row_stride, channels, bytes);
  };
  for (int i = 0; i < stage_matrices::size; ++i)
    matrix(names_of<stage_matrices>[i], memory_use::read, request.channels.matrices[i]);
  for (int i = 0; i < plane_sum_kinds; ++i)
    matrix(name_of_plane_sum(request, i), memory_use::write, request.gradients.plane_sums[i]);
  add_statistics(memory, request);
  memory.require_apart(check);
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
