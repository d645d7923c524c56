// Checks the shapes and strides of a norm call's tensors.
#pragma once

#include "../../../host/argument_checker.hpp"
#include "request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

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

} // namespace detail
NORMSHIFT_END_NAMESPACE
