// Instantiates every kernel once, as a user's file would.
#include <normshift/normshift.cuh>

namespace ns = normshift;

bool every_operator(ns::workspace workspace) {
  return ns::group_norm_forward(ns::group_norm_forward_args<__half>{}, ns::gelu{}, workspace, nullptr).ok() &&
         ns::batch_norm_backward(ns::batch_norm_backward_args<__nv_bfloat16, float>{}, ns::relu{}, workspace, nullptr)
             .ok() &&
         ns::shift_backward(ns::shift_backward_args<__half>{}, ns::shiftnet{}, ns::silu{}, nullptr).ok() &&
         ns::merge_moments(ns::merge_moments_args<float>{}, nullptr).ok();
}
