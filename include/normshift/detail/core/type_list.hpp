// Lists of types.
#pragma once

#include "integer.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class... Items>
struct type_list {
  static constexpr int size = sizeof...(Items);
};

template <class Kind, class Found, class... Lists>
struct gather {
  using type = Found;
};

template <class Kind, class Found, class... Lists>
struct gather<Kind, Found, type_list<>, Lists...> : gather<Kind, Found, Lists...> {};

template <class Kind, class... Found, class Next, class... Rest, class... Lists>
struct gather<Kind, type_list<Found...>, type_list<Next, Rest...>, Lists...>
    : gather<Kind,
             std::conditional_t<std::is_base_of_v<Kind, Next> && !(std::is_same_v<Next, Found> || ...),
                                type_list<Found..., Next>, type_list<Found...>>,
             type_list<Rest...>, Lists...> {};

/// The items of these lists that derive from `Kind`, each once.
template <class Kind, class... Lists>
using all_of_kind = typename gather<Kind, type_list<>, Lists...>::type;

/// Negative if it is not there.
template <class Item, class List>
inline constexpr int index_in = -int32_limit;
template <class Item, class First, class... Rest>
inline constexpr int index_in<Item, type_list<First, Rest...>> =
    std::is_same_v<Item, First> ? 0 : 1 + index_in<Item, type_list<Rest...>>;

} // namespace detail
NORMSHIFT_END_NAMESPACE
