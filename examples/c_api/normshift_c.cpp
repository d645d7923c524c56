#include "norm_calls.hpp"
#include "shift_calls.hpp"

#include <cmath>
#include <cstring>

namespace normshift_c {
namespace {

thread_local ns::status last_failure;

int report(const ns::status& result) {
  if (!result.ok()) last_failure = result;
  return static_cast<int>(result.code());
}

/// An older caller's struct is shorter, and the rest is 0. A newer one's is longer, and must not use what it adds.
template <class Extras>
ns::status read_extras(const Extras* given, Extras& known) {
  if (given == nullptr) return {};
  if (given->size < sizeof given->size)
    return {ns::status_code::invalid_argument, "extras.size must be the size of its struct"};
  const auto* const bytes = reinterpret_cast<const char*>(given);
  const std::size_t shared = (std::min)(given->size, sizeof known);
  if (std::any_of(bytes + shared, bytes + given->size, [](char byte) { return byte != 0; }))
    return {ns::status_code::unsupported, "extras has a field set that this version of the library does not know"};
  std::memcpy(&known, given, shared);
  return {};
}

bool is_group_forward(int call) { return call == NORMSHIFT_GROUP_NORM_FORWARD || call == NORMSHIFT_GROUP_NORM_MERGE; }
bool is_batch_forward(int call) { return call == NORMSHIFT_BATCH_NORM_FORWARD || call == NORMSHIFT_BATCH_NORM_MERGE; }

/// Without epsilon a constant channel is NaN, and without momentum the running statistics never move.
ns::status check_not_forgotten(int call, const normshift_norm& args, const normshift_norm_extras& extras) {
  const auto is_forgotten = [](double value) { return value == 0 && !std::signbit(value); };
  const bool reads_epsilon = is_group_forward(call) || is_batch_forward(call) ||
                             call == NORMSHIFT_BATCH_NORM_INFERENCE || call == NORMSHIFT_VARIANCE_FROM_RSTD ||
                             (call == NORMSHIFT_GROUP_NORM_BACKWARD && extras.least_length != 0);
  if (reads_epsilon && extras.no_norm == 0 && is_forgotten(args.epsilon))
    return {ns::status_code::invalid_argument,
            "epsilon is 0: start from normshift_default_norm(), or set it to NORMSHIFT_ZERO to mean that"};
  const bool reads_momentum = (is_batch_forward(call) || (is_group_forward(call) && extras.frozen_forward == 0)) &&
                              (args.running_mean != nullptr || args.running_var != nullptr);
  if (reads_momentum && is_forgotten(args.momentum))
    return {ns::status_code::invalid_argument,
            "momentum is 0: start from normshift_default_norm(), or set it to NORMSHIFT_ZERO to mean that"};
  return {};
}

/// Both directions share their structs, so only what backward takes differently changes.
ns::status make_backward(int call, normshift_norm* args, normshift_norm_extras* given) {
  const bool is_group = call == NORMSHIFT_GROUP_NORM_FORWARD || call == NORMSHIFT_GROUP_NORM_APPLY;
  const bool is_inference = call == NORMSHIFT_BATCH_NORM_INFERENCE;
  if (!is_group && !is_inference && call != NORMSHIFT_BATCH_NORM_FORWARD && call != NORMSHIFT_BATCH_NORM_APPLY)
    return {ns::status_code::invalid_argument, "call must be one that writes y"};
  if (args == nullptr) return {ns::status_code::invalid_argument, "args is null"};
  normshift_norm_extras extras = {};
  if (const ns::status read = read_extras(given, extras); !read.ok()) return read;
  if (is_group && (extras.sum.data != nullptr || extras.skip.data != nullptr)) {
    args->x.data = nullptr;
    if (extras.sum.data != nullptr) args->x = extras.sum;
    given->bias = {};
    if (extras.x2.rank != 0) given->x2 = {};
    for (int axis = 0; axis < 3; ++axis) {
      if (extras.x_upsampling[axis] != 0) given->x_upsampling[axis] = 0;
    }
  }
  for (normshift_tensor* input : {&args->x, &args->residual}) {
    if (input->data == args->y.data) input->data = nullptr;
  }
  if (extras.scale_map.rank != 0 && extras.scale_map.data == args->y.data) given->scale_map.data = nullptr;
  if (extras.shift_map.rank != 0 && extras.shift_map.data == args->y.data) given->shift_map.data = nullptr;
  args->frozen_statistics = is_inference || (is_group && args->running_mean != nullptr) ? 1 : 0;
  return {};
}

/// Whatever a call has no use for is ignored, but not these: without them y would be another tensor.
ns::status check_applicable(int call, const normshift_norm_extras& extras) {
  if (extras.y_format == NORMSHIFT_AS_X &&
      (extras.y_scale != nullptr || extras.y_device_scale != nullptr || extras.amax != nullptr))
    return {ns::status_code::invalid_argument, "y_scale, y_device_scale and amax need a y_format"};
  if (call >= NORMSHIFT_BATCH_NORM_FORWARD &&
      (extras.x2.rank | extras.cache.rank | extras.next_cache.rank | extras.no_norm) != 0)
    return {ns::status_code::invalid_argument, "batch norm takes no x2, cache, next_cache or no_norm"};
  return {};
}

ns::status run_norm(int call, const normshift_norm* args, const normshift_norm_extras* given) {
  if (args == nullptr) return {ns::status_code::invalid_argument, "args is null"};
  normshift_norm_extras extras = {};
  if (const ns::status read = read_extras(given, extras); !read.ok()) return read;
  if (const ns::status checked = check_not_forgotten(call, *args, extras); !checked.ok()) return checked;
  if (const ns::status checked = check_applicable(call, extras); !checked.ok()) return checked;
  return norm_calls(*args, extras).run(call);
}

ns::status run_shift(bool backward, const normshift_shift* args, const normshift_shift_extras* given) {
  if (args == nullptr) return {ns::status_code::invalid_argument, "args is null"};
  normshift_shift_extras extras = {};
  if (const ns::status read = read_extras(given, extras); !read.ok()) return read;
  return call_shift(backward, *args, extras);
}

/// Backward never needs less than forward.
std::size_t workspace_bytes(const normshift_norm* args, const normshift_norm_extras* given) {
  normshift_norm_extras extras = {};
  if (args == nullptr || !read_extras(given, extras).ok()) return 0;
  ns::group_norm_backward_args<void> group;
  ns::batch_norm_backward_args<void> batch;
  group.x = batch.x = upsampled_view(args->x, extras.x_upsampling);
  group.x2 = view_of<const void>(extras.x2);
  group.groups = args->groups;
  group.normalise = extras.no_norm == 0;
  group.sample_axes = extras.sample_axes;
  const auto element = static_cast<jit::element_type>(args->dtype);
  return args->groups == 0 && group.normalise ? jit::workspace_bytes(batch, element)
                                              : jit::workspace_bytes(group, element);
}

} // namespace
} // namespace normshift_c

normshift_norm normshift_default_norm(void) {
  const normshift::batch_norm_forward_args<float> defaults;
  normshift_norm args = {};
  args.epsilon = defaults.epsilon;
  args.momentum = defaults.momentum;
  return args;
}

int normshift_make_backward(int32_t call, normshift_norm* args, normshift_norm_extras* extras) {
  return normshift_c::report(normshift_c::make_backward(call, args, extras));
}

const char* normshift_last_error(void) { return normshift_c::last_failure.message(); }

int normshift_last_runtime_code(void) { return normshift_c::last_failure.runtime_code(); }

size_t normshift_workspace_bytes(const normshift_norm* args) { return normshift_workspace_bytes_with(args, nullptr); }

size_t normshift_workspace_bytes_with(const normshift_norm* args, const normshift_norm_extras* extras) {
  return normshift_c::workspace_bytes(args, extras);
}

size_t normshift_relu_mask_bytes(const normshift_norm* args) {
  if (args == nullptr) return 0;
  return normshift::jit::relu_mask_bytes(normshift_c::view_of<void>(args->x).desc,
                                         static_cast<normshift::jit::element_type>(args->dtype));
}

int normshift_run_norm(int32_t call, const normshift_norm* args, const normshift_norm_extras* extras) {
  return normshift_c::report(normshift_c::run_norm(call, args, extras));
}

int normshift_run_shift(int32_t backward, const normshift_shift* args, const normshift_shift_extras* extras) {
  return normshift_c::report(normshift_c::run_shift(backward != 0, args, extras));
}

int normshift_group_norm_forward(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_GROUP_NORM_FORWARD, args, nullptr);
}
int normshift_group_norm_backward(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_GROUP_NORM_BACKWARD, args, nullptr);
}
int normshift_batch_norm_forward(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_FORWARD, args, nullptr);
}
int normshift_batch_norm_inference(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_INFERENCE, args, nullptr);
}
int normshift_batch_norm_backward(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_BACKWARD, args, nullptr);
}
int normshift_batch_norm_moments(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_MOMENTS, args, nullptr);
}
int normshift_batch_norm_merge(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_MERGE, args, nullptr);
}
int normshift_batch_norm_apply(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_APPLY, args, nullptr);
}
int normshift_batch_norm_backward_reduce(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_BACKWARD_REDUCE, args, nullptr);
}
int normshift_batch_norm_backward_apply(const normshift_norm* args) {
  return normshift_run_norm(NORMSHIFT_BATCH_NORM_BACKWARD_APPLY, args, nullptr);
}
int normshift_shift_forward(const normshift_shift* args) { return normshift_run_shift(0, args, nullptr); }
int normshift_shift_backward(const normshift_shift* args) { return normshift_run_shift(1, args, nullptr); }
