// Arguments for tests that only plan: their pointers are never followed.
#pragma once

#include <normshift/detail/norm/host/validate/lower.hpp>

#include <cstdint>

namespace ns = normshift;

/// Aligned addresses that are far apart.
template <class T>
T* fake_pointer(int index) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read through it.
  return reinterpret_cast<T*>(std::uintptr_t{static_cast<unsigned>(index) + 1} << 48);
}

template <class Args>
Args fake_forward(const ns::tensor_desc& desc) {
  using element = std::remove_pointer_t<decltype(Args{}.y.data)>;
  Args args;
  args.x = {fake_pointer<element>(0), desc};
  args.y = {fake_pointer<element>(1), desc};
  return args;
}

template <class Args>
Args fake_backward(const ns::tensor_desc& desc) {
  using element = std::remove_pointer_t<decltype(Args{}.dx.data)>;
  Args args;
  args.x = {fake_pointer<element>(0), desc};
  args.dy = {fake_pointer<element>(1), desc};
  args.dx = {fake_pointer<element>(2), desc};
  args.mean = fake_pointer<ns::statistic_t<element>>(3);
  args.rstd = fake_pointer<ns::statistic_t<element>>(4);
  args.dgamma = fake_pointer<element>(5);
  args.dbeta = fake_pointer<element>(6);
  return args;
}
