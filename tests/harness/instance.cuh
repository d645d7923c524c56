// What the instance files share. The build defines INSTANCE_DTYPE, INSTANCE_LAYOUT and INSTANCE_ACTIVATION.
#pragma once

#include "calls.hpp"
#include "retype.hpp"

#include <normshift/activations.cuh>
#include <normshift/stages.cuh>

#include <tuple>

namespace harness {

template <dtype Element>
using type_of =
    std::tuple_element_t<static_cast<std::size_t>(Element), std::tuple<__half, __nv_bfloat16, float, double>>;

struct custom_activation {
  template <class Real>
  NORMSHIFT_DEVICE Real value(Real z) const {
    return z * z / 2 + z;
  }
  template <class Real>
  NORMSHIFT_DEVICE Real derivative(Real z) const {
    return z + 1;
  }
};

/// A stage as a user would write it.
struct silu_of_sum : ns::stage {
  struct other : input {
    static constexpr auto name = "other";
  };
  struct dother : gradient {
    static constexpr auto name = "dother";
  };
  using operands = list<other, dother>;

  template <class At, class Values>
  NORMSHIFT_DEVICE Values forward(const At& at, const Values& z) const {
    return (z + at.load(other{})).map([](auto sum) { return ns::silu{}.value(sum); });
  }
  template <class At, class Values>
  NORMSHIFT_DEVICE Values backward(const At& at, const Values& z, const Values& dy) const {
    const Values dz = dy * (z + at.load(other{})).map([](auto sum) { return ns::silu{}.derivative(sum); });
    at.store(dother{}, dz);
    return dz;
  }
};

/// Every activation in one kernel, so that each is tested with each element type for the price of one compilation.
struct any_activation {
  activation kind;

  // Not inlined: a kernel calls these dozens of times.
  template <class Real>
  __device__ __attribute__((noinline)) Real value(Real z) const {
    return choose([z](auto function) { return function.value(z); });
  }
  template <class Real>
  __device__ __attribute__((noinline)) Real derivative(Real z) const {
    return choose([z](auto function) { return function.derivative(z); });
  }

  template <class Use>
  NORMSHIFT_DEVICE auto choose(Use use) const {
    switch (kind) {
    case activation::identity: return use(ns::identity{});
    case activation::relu: return use(ns::relu{});
    case activation::leaky_relu: return use(ns::leaky_relu{});
    case activation::relu6: return use(ns::relu6{});
    case activation::silu: return use(ns::silu{});
    case activation::gelu: return use(ns::gelu{});
    case activation::gelu_tanh: return use(ns::gelu_tanh{});
    case activation::hardswish: return use(ns::hardswish{});
    case activation::mish: return use(ns::mish{});
    default: return use(custom_activation{});
    }
  }
};

/// The activations that get kernels of their own, by the names that the build uses.
namespace functors {

template <class Functor, activation Kind>
struct fixed {
  static constexpr std::optional<activation> kind = Kind;
  static Functor make(activation /*wanted*/) { return {}; }
};

using identity = fixed<ns::identity, activation::identity>;
using relu = fixed<ns::relu, activation::relu>;
using leaky_relu = fixed<ns::leaky_relu, activation::leaky_relu>;
using silu = fixed<ns::silu, activation::silu>;

struct any {
  static constexpr std::optional<activation> kind = std::nullopt;
  static any_activation make(activation wanted) { return {wanted}; }
};

} // namespace functors
} // namespace harness
