// The activations in float64, straight from their definitions. Shares no code with the library.
#pragma once

#include <harness/calls.hpp>

#include <cmath>

#ifdef __CUDACC__
#define REFERENCE_FUNCTION __host__ __device__ inline
#else
#define REFERENCE_FUNCTION inline
#endif

namespace support {

using harness::activation;

struct activated {
  double value;
  double derivative;
};

REFERENCE_FUNCTION activated reference_activation(activation kind, double z) {
  constexpr double pi = 3.14159265358979323846;
  switch (kind) {
  case activation::identity: return {z, 1};
  case activation::relu: return z <= 0 ? activated{0, 0} : activated{z, 1};
  case activation::leaky_relu: return z <= 0 ? activated{0.01 * z, 0.01} : activated{z, 1};
  case activation::relu6: return z <= 0 ? activated{0, 0} : (z >= 6 ? activated{6, 0} : activated{z, 1});
  case activation::silu: {
    const double sigmoid = 1 / (1 + std::exp(-z));
    return {z * sigmoid, sigmoid * (1 + z * (1 - sigmoid))};
  }
  case activation::gelu: {
    const double below = std::erfc(-z / std::sqrt(2.0)) / 2;
    return {z * below, below + z * std::exp(-z * z / 2) / std::sqrt(2 * pi)};
  }
  case activation::gelu_tanh: {
    const double gate = std::tanh(std::sqrt(2 / pi) * (z + 0.044715 * z * z * z));
    return {z * (1 + gate) / 2,
            (1 + gate) / 2 + z * (1 - gate * gate) / 2 * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * z * z)};
  }
  case activation::hardswish:
    return z <= -3 ? activated{0, 0} : (z >= 3 ? activated{z, 1} : activated{z * (z + 3) / 6, (2 * z + 3) / 6});
  case activation::mish: {
    const double gate = std::tanh(std::log1p(std::exp(z)));
    return {z * gate, gate + z * (1 - gate * gate) / (1 + std::exp(-z))};
  }
  default: return {z * z / 2 + z, z + 1};
  }
}

/// How far z is from a jump in the derivative, where the least rounding may rightly give either side.
REFERENCE_FUNCTION double distance_to_kink(activation kind, double z) {
  if (kind == activation::relu || kind == activation::leaky_relu) return std::fabs(z);
  if (kind == activation::relu6) return std::fmin(std::fabs(z), std::fabs(z - 6));
  return kind == activation::hardswish ? std::fabs(std::fabs(z) - 3) : 1e300;
}

} // namespace support
