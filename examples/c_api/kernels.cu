// The kernels for one element type and one activation: the build defines KERNELS_DTYPE and KERNELS_ACTIVATION.
#include "norm_calls.cuh"
#include "shift_calls.cuh"

#include <tuple>

namespace normshift_c {
namespace {

using element = std::tuple_element_t<KERNELS_DTYPE, std::tuple<__half, __nv_bfloat16, float, double>>;
using activation =
    std::tuple_element_t<KERNELS_ACTIVATION, std::tuple<ns::identity, ns::relu, ns::leaky_relu, ns::relu6, ns::silu,
                                                        ns::gelu, ns::gelu_tanh, ns::hardswish, ns::mish>>;

template <class Activation>
Activation with_slope([[maybe_unused]] const double* negative_slope) {
  if constexpr (std::is_same_v<Activation, ns::leaky_relu>) {
    if (negative_slope != nullptr) return Activation{*negative_slope};
  }
  return {};
}

[[maybe_unused]] const norm_function norm_entry = norm_functions[KERNELS_DTYPE][KERNELS_ACTIVATION] =
    [](int call, const normshift_norm& given, const normshift_norm_extras& extras) {
      const auto function = with_slope<activation>(extras.negative_slope);
      if (given.float_parameters != 0) return norm_calls<element, float, activation>(given, extras, function).run(call);
      return norm_calls<element, element, activation>(given, extras, function).run(call);
    };

[[maybe_unused]] const shift_function shift_entry = shift_functions[KERNELS_DTYPE][KERNELS_ACTIVATION] =
    [](bool backward, const normshift_shift& given, const normshift_shift_extras& extras) {
      return call_shift<element>(backward, given, extras, with_slope<activation>(extras.negative_slope));
    };

} // namespace
} // namespace normshift_c
