// Both norms in float64, by two passes and the textbook formulas. Shares no code with the library.
#pragma once

#include "accuracy.hpp"
#include "norm_case.hpp"

namespace support {

/// An absent input is empty. None has a border.
struct norm_inputs {
  values x, dy, residual;
  values skip, dy2, dsum;
  values scale_map, shift_map, cache;
  values gamma, beta;               ///< [C]
  values bias, scale, shift;        ///< [N, C]
  values running_mean, running_var; ///< One for each domain.
  values dgamma, dbeta;             ///< What those hold before an accumulating call.
};

struct forward_results {
  values sum;                     ///< x + skip + bias as it is stored, if the case has that.
  std::vector<bool> is_too_short; ///< For each domain: whether epsilon stands in for its length.
  expected y, plane_mean, mean, rstd, running_mean, running_var;
  values z;             ///< The activation's input.
  values z_sensitivity; ///< Roughly how many rounding errors of 1 each z carries.
  double condition = 1; ///< 1 + |mean| / deviation, as a root mean square over the domains.
};

struct backward_results {
  expected dx, dresidual, dgamma, dbeta, dbias, dscale, dshift, dscale_map, dshift_map;
};

/// For each element of a padded tensor, the element that it holds, or -1 for a zero. Those of the cache are numbered
/// after those of x.
std::vector<int64_t> padding_sources(const norm_case& test, ns::padding_mode mode);
/// The same for the next cache.
std::vector<int64_t> next_cache_sources(const norm_case& test);
/// The elements of a tensor with these sizes that lie in a stretch of one axis.
std::vector<int64_t> stretch_of(const shape& sizes, std::size_t axis, int64_t first, int64_t length);

forward_results reference_forward(const norm_case& test, const norm_inputs& inputs);
backward_results reference_backward(const norm_case& test, const norm_inputs& inputs, const forward_results& forward);

} // namespace support
