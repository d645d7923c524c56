// Gives the argument structs of `calls.hpp` their types back.
#pragma once

#include <cstring>
#include <type_traits>

namespace harness {

template <class... Types, template <class...> class Args, class... Erased>
Args<Types...> retype(const Args<Erased...>& erased) {
  Args<Types...> typed;
  static_assert(sizeof typed == sizeof erased && std::is_trivially_copyable_v<Args<Types...>>);
  std::memcpy(static_cast<void*>(&typed), &erased, sizeof typed);
  return typed;
}

} // namespace harness
