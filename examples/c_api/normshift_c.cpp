#include "kernel_table.hpp"

#include <normshift/batch_norm_args.hpp>
#include <normshift/group_norm_args.hpp>

namespace normshift_c {
namespace {

thread_local ns::status last_failure;

int report(const ns::status& result) {
  if (!result.ok()) last_failure = result;
  return static_cast<int>(result.code());
}

int not_built(int dtype, int activation) {
  char message[ns::status::max_message_bytes];
  std::snprintf(message, sizeof message, "this library has no kernels for dtype (%d) with activation (%d)", dtype,
                activation);
  return report({ns::status_code::unsupported, message});
}

int run(norm_call call, const normshift_norm* args) {
  if (args == nullptr) return report({ns::status_code::invalid_argument, "args is null"});
  const int activation = call == norm_call::moments || call == norm_call::merge ? NORMSHIFT_IDENTITY : args->activation;
  const bool known = args->dtype >= 0 && args->dtype < dtype_count && activation >= 0 && activation < activation_count;
  if (!known || norm_functions[args->dtype][activation] == nullptr) return not_built(args->dtype, activation);
  return report(norm_functions[args->dtype][activation](call, *args));
}

int run(bool backward, const normshift_shift* args) {
  if (args == nullptr) return report({ns::status_code::invalid_argument, "args is null"});
  const bool known = args->dtype >= 0 && args->dtype < dtype_count;
  if (!known || shift_functions[args->dtype] == nullptr) return not_built(args->dtype, NORMSHIFT_IDENTITY);
  return report(shift_functions[args->dtype](backward, *args));
}

/// Backward never needs less than forward.
template <class T>
std::size_t workspace_bytes(const normshift_norm& args) {
  ns::group_norm_backward_args<T> group;
  ns::batch_norm_backward_args<T> batch;
  group.x = batch.x = view_of<const T>(args.x);
  group.groups = args.groups;
  return args.groups == 0 ? ns::workspace_bytes(batch) : ns::workspace_bytes(group);
}

} // namespace
} // namespace normshift_c

using normshift_c::norm_call;
using normshift_c::run;

const char* normshift_last_error(void) { return normshift_c::last_failure.message(); }

size_t normshift_workspace_bytes(const normshift_norm* args) {
  if (args == nullptr) return 0;
  if (args->dtype == NORMSHIFT_F64) return normshift_c::workspace_bytes<double>(*args);
  return args->dtype == NORMSHIFT_F32 ? normshift_c::workspace_bytes<float>(*args)
                                      : normshift_c::workspace_bytes<uint16_t>(*args);
}

int normshift_group_norm_forward(const normshift_norm* args) { return run(norm_call::group_forward, args); }
int normshift_group_norm_backward(const normshift_norm* args) { return run(norm_call::group_backward, args); }
int normshift_batch_norm_forward(const normshift_norm* args) { return run(norm_call::forward, args); }
int normshift_batch_norm_inference(const normshift_norm* args) { return run(norm_call::inference, args); }
int normshift_batch_norm_backward(const normshift_norm* args) { return run(norm_call::backward, args); }
int normshift_batch_norm_moments(const normshift_norm* args) { return run(norm_call::moments, args); }
int normshift_batch_norm_merge(const normshift_norm* args) { return run(norm_call::merge, args); }
int normshift_batch_norm_apply(const normshift_norm* args) { return run(norm_call::apply, args); }
int normshift_batch_norm_backward_reduce(const normshift_norm* args) { return run(norm_call::backward_reduce, args); }
int normshift_batch_norm_backward_apply(const normshift_norm* args) { return run(norm_call::backward_apply, args); }
int normshift_shift_forward(const normshift_shift* args) { return run(false, args); }
int normshift_shift_backward(const normshift_shift* args) { return run(true, args); }
