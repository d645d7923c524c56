// The tags of a norm call, and the stages and the walkers that each allows.
#pragma once

#include "choose_walker.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Layout>
struct with_fusions {};
template <class Layout, class... Stages>
struct only {};

enum class tag_kind { layout, with_fusions, only };

inline constexpr stage_set matrix_stages = set_of<stages::bias> | set_of<stages::modulation>;
/// Tests for these would cost the calls that lack them registers, so only the tag `only` compiles them.
inline constexpr stage_set stages_by_name =
    map_stages | set_of<stages_of_y> | set_of<type_list<stages::join, stages::upsampling, stages::plane_mean>>;
inline constexpr stage_set fusion_stages = set_of<all_stages> & ~stages_by_name;

template <class Tag>
struct tag_traits {
  using layout = Tag;
  static constexpr tag_kind kind = tag_kind::layout;
  static constexpr stage_set stages = (matrix_stages | set_of<stages_of_z>)&fusion_stages;
};

template <class Layout>
struct tag_traits<with_fusions<Layout>> {
  using layout = Layout;
  static constexpr tag_kind kind = tag_kind::with_fusions;
  static constexpr stage_set stages = fusion_stages;
};

template <class Layout, class... Stages>
struct tag_traits<only<Layout, Stages...>> {
  static_assert(((index_in<Stages, all_stages> >= 0) && ...),
                "only<> names built-in stages. One of your own is an argument");
  using layout = Layout;
  static constexpr tag_kind kind = tag_kind::only;
  static constexpr stage_set stages = set_of<type_list<own_stage, Stages...>>;
};

/// A forward rounds x + skip whether or not that sum is wanted.
constexpr stage_set with_implied(stage_set named, bool backward) {
  return named | only_if(!backward && (named & set_of<stages::skip>) != 0, set_of<stages::sum>);
}

/// All that a tag has to name for it.
inline stage_set stages_to_name(const norm_request& request) {
  return (request.stages() & ~all_operands) | only_if(request.sample_axes != 0, set_of<stages::sample_axes>) |
         only_if(request.has_border(), set_of<stages::padding>);
}

/// Group norm never walks planes as columns.
template <class Layout>
constexpr compiled_walkers walkers_of(bool batch_norm) {
  return {batch_norm || !std::is_same_v<Layout, channels_first>, !std::is_same_v<Layout, channels_last>,
          std::is_same_v<Layout, any_layout>};
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
