// Both norms in float64, by two passes and the textbook formulas. Shares no code with the library.
#pragma once

#include "accuracy.hpp"
#include "norm_case.hpp"

namespace support {

/// An absent input is empty.
struct norm_inputs {
  values x, dy, residual;
  values gamma, beta;               ///< [C]
  values bias, scale, shift;        ///< [N, C]
  values running_mean, running_var; ///< One for each domain.
  values dgamma, dbeta;             ///< What those hold before an accumulating call.
};

struct forward_results {
  expected y, mean, rstd, running_mean, running_var;
  values z;             ///< The activation's input.
  values z_sensitivity; ///< Roughly how many rounding errors of 1 each z carries.
  double condition = 1; ///< 1 + |mean| / deviation, as a root mean square over the domains.
};

struct backward_results {
  expected dx, dresidual, dgamma, dbeta, dbias, dscale, dshift;
};

forward_results reference_forward(const norm_case& test, const norm_inputs& inputs);
backward_results reference_backward(const norm_case& test, const norm_inputs& inputs, const forward_results& forward);

} // namespace support
