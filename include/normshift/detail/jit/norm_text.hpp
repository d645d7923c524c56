// The text of a norm's kernels: the engine's own templates, with a call's values as their arguments.
#pragma once

#include "constants.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The features that an exact kernel has as constants. Those that come and go with a tensor's sizes are left to run
/// time, or a server would compile a kernel for each of their combinations.
inline feature_set known_features(feature_set needs) {
  using namespace feature;
  const feature_set of_exchange = (needs & (grid | two_launches)) != 0
                                      ? through_workspace | reduce_scatter | takes_final_sums | in_place
                                      : cluster | warps_send;
  return ~(of_exchange | wide_tiles | unsplit_rows | long_walk | several_slices | evicts | folds_sums |
           starts_next_launch | only_if((needs & crossed) != 0, paired_rows) |
           only_if((needs & packed_columns) != 0, mask_across));
}

/// All that the text of a kernel with stages depends on, besides its constants.
struct norm_recipe {
  const build_menu* menu;
  const function_text* function;
  feature_set known;
  launch_needs needs; ///< As far as they are known.
  jit::element_type element;
  kernel_kind kind;
  walker_kind walker;
  int build, is_general, takes_packs;
};

inline std::string with_commas(std::initializer_list<std::string> items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

inline std::string literal(uint64_t bits) { return "0x" + in_hex(bits); }
inline std::string truth(bool value) { return value ? "true" : "false"; }

inline std::string type_of(const norm_recipe& recipe) {
  const build_menu& menu = *recipe.menu;
  const std::string element = name_of(recipe.element);
  const std::string direction_and_stage = truth(menu.call.backward) + ", own";
  const std::string needs =
      "known_needs<" +
      with_commas({literal(recipe.known), literal(recipe.needs.features), literal(recipe.needs.stages)}) + ">";
  const auto stages = [](const stage_choice& choice) {
    return literal(choice.present) + ", " + literal(choice.possible);
  };
  const bool is_general = recipe.is_general != 0;
  if (recipe.kind == kernel_kind::pixels)
    return "pixel_kernel<" +
           with_commas({element, direction_and_stage, truth(is_general), stages(menu.pixels.get(is_general)), needs}) +
           ">";
  if (recipe.kind == kernel_kind::small_groups)
    return "small_group_kernel<" +
           with_commas({element, direction_and_stage, truth(recipe.takes_packs != 0),
                        stages(menu.small_groups.get(is_general)), needs}) +
           ">";

  constexpr const char* walkers[] = {"columns_walker<", "planes_walker<", "strided_walker<", "transposing_walker<"};
  const tile_build& chosen = menu.tiles(is_general).items[recipe.build];
  const std::string kind = "build_kind(" + std::to_string(static_cast<int>(chosen.kind)) + ")";
  const std::string build =
      "tile_build_type<" + with_commas({kind, stages(chosen.stages), truth(chosen.only_batch_norm)}) + ">";
  return "tile_kernel<" +
         with_commas({walkers[static_cast<int>(recipe.walker)] + element + ">", direction_and_stage, build, needs}) +
         ">";
}

/// `constants` may be null.
inline program_text text_of(const norm_recipe& recipe, const split_arguments* constants) {
  const std::string folder =
      recipe.kind == kernel_kind::tiles ? "tiles" : (recipe.kind == kernel_kind::pixels ? "pixels" : "small_groups");
  const std::string functions = "#include <normshift/detail/norm/device/activation.cuh>\n" +
                                declaration_of(*recipe.function, "normshift_function");
  const std::string definitions =
      "using own = as_stage<::normshift_function>;\nstatic_assert(takes_tensors<own>(" +
      literal(recipe.menu->call.own.tensors) +
      "), \"a stage needs a tensor for each of its inputs, and takes at most one for each of its gradients\");\n";
  return text_with(constants, "norm/device/" + folder + "/kernel.cuh", type_of(recipe), functions, definitions);
}

/// Of the kernels around those.
inline program_text text_of(kernel_kind kind, jit::element_type element) {
  const std::string real = element == jit::element_type::f64 ? "double" : "float";
  if (kind == kernel_kind::blanking) return text_of("norm/device/tiles/blanking_kernel.cuh", "blanking_kernel");
  if (kind == kernel_kind::border) return text_of("norm/device/border_kernel.cuh", "border_kernel");
  if (kind == kernel_kind::border_fold)
    return text_of("norm/device/border_fold_kernel.cuh", "border_fold_kernel<" + name_of(element) + ">");
  return text_of("norm/device/reduce/final_sums.cuh", kind == kernel_kind::fold
                                                          ? "fold_kernel<" + real + ">"
                                                          : "final_sums_kernel<" + name_of(element) + ">");
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
