// Which walkers and builds a layout tag compiles. The library wraps the caller's tag to say what kind of call it is
// for.
#pragma once

#include "choose_walker.hpp"

#include <type_traits>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// For group norm, which never walks planes as columns.
template <class Layout>
struct group_norm_builds {};

/// For a call under `with_fusions` that uses none. It has the builds that speed up only a few calls too, which other
/// files should not have to compile.
template <class Layout>
struct extra_builds {};

/// For a call that needs a fusing build.
template <class Layout>
struct fusing_builds {};

template <class Layout>
inline constexpr compiled_walkers walkers_of = {true, !std::is_same_v<Layout, channels_last>};
template <class Layout>
inline constexpr compiled_walkers walkers_of<group_norm_builds<Layout>> = {!std::is_same_v<Layout, channels_first>,
                                                                           walkers_of<Layout>.planes};
template <class Layout>
inline constexpr compiled_walkers walkers_of<extra_builds<Layout>> = walkers_of<Layout>;
template <class Layout>
inline constexpr compiled_walkers walkers_of<fusing_builds<Layout>> = walkers_of<Layout>;

// At most: an activation may leave out more. In each pair, the first is batch norm's.
template <class Layout>
inline constexpr build_set builds_of = builds_from(build_kind::general, build_kind::broadcasting);
template <class Layout>
inline constexpr build_set builds_of<group_norm_builds<Layout>> =
    builds_of<Layout> & ~builds_from(build_kind::stashing, build_kind::stashing);

template <class Layout>
inline constexpr build_set builds_of<extra_builds<Layout>> =
    builds_of<Layout> | builds_from(build_kind::residual_local, build_kind::residual_stashing);
template <class Layout>
inline constexpr build_set builds_of<extra_builds<group_norm_builds<Layout>>> = builds_of<Layout>;

template <class Layout>
inline constexpr build_set builds_of<fusing_builds<Layout>> = all_builds & ~builds_of<extra_builds<Layout>>;
template <class Layout>
inline constexpr build_set builds_of<fusing_builds<group_norm_builds<Layout>>> =
    builds_from(build_kind::fusing, build_kind::fusing_stashing);

} // namespace detail
NORMSHIFT_END_NAMESPACE
