// How a kernel reads what the host has chosen for it.
#pragma once

#include "../../device/elements.cuh"
#include "features.hpp"
#include "small_arrays.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The features of a launch. Those that its build requires or lacks are constants here, which is all it takes for the
/// compiler to leave out the code behind them.
struct launch_features {
  feature_set bits;

  NORMSHIFT_DEVICE bool has(feature_set any_of) const { return (bits & any_of) != 0; }
  NORMSHIFT_DEVICE bool has(operand which) const { return has(feature_set{1} << which); }
};

template <class Real>
NORMSHIFT_DEVICE Real value_of(const real_constant& constant) {
  return bit_cast<Real>(static_cast<std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>>(constant.bits));
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
