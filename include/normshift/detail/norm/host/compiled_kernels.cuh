// The kernels that a norm call's template arguments compile.
#pragma once

#include "../device/border_fold_kernel.cuh"
#include "../device/pixels/kernel.cuh"
#include "../device/small_groups/kernel.cuh"
#include "../device/tiles/blanking_kernel.cuh"
#include "../device/tiles/kernel.cuh"
#include "dispatch.hpp"
#include "validate/own_stage.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

enum class norm_kind {
  batch,
  group,
  group_phase, ///< One of the split phases, which only tiles can run.
};

NORMSHIFT_BEGIN_LAUNCHERS

template <class Tag, class T, norm_kind Kind, bool Backward, class Own>
class compiled_kernels final : public norm_kernels {
public:
  compiled_kernels(const Own& own, bool only_loads, cudaStream_t stream)
      : norm_kernels(builds), own_(own), only_loads_(only_loads), stream_(stream) {}

  runtime_result query(const kernel_choice& which, launch_limits& limits) const override {
    return find(which).query(stream_, limits);
  }

  runtime_result launch_bytes(const kernel_choice& which, const launch_shape& shape, const void* arguments,
                              std::size_t bytes) const override {
    return find(which).launch(*this, shape, arguments, bytes);
  }

private:
  static constexpr build_menu builds = {{tag_traits<Tag>::kind, with_implied(tag_traits<Tag>::stages, Backward),
                                         Kind == norm_kind::batch, Backward, own_operands<Own>::summary},
                                        walkers_of<typename tag_traits<Tag>::layout>(Kind == norm_kind::batch)};

  struct entry {
    runtime_result (*query)(cudaStream_t, launch_limits&);
    runtime_result (*launch)(const compiled_kernels&, const launch_shape&, const void* arguments, std::size_t bytes);
  };

  template <class Kernel, bool HasOwn>
  static runtime_result launch_as(const compiled_kernels& self, const launch_shape& shape, const void* given,
                                  std::size_t bytes) {
    auto arguments = [&]() -> typename Kernel::arguments {
      if constexpr (HasOwn) {
        return {{}, {}, self.own_};
      } else {
        return {};
      }
    }();
    std::memcpy(static_cast<void*>(&arguments), given, bytes);
    return launch_or_load<Kernel>(self.only_loads_, shape, self.stream_, arguments);
  }

  template <class Kernel, bool HasOwn = true>
  static entry entry_of() {
    return {query_limits<kernel<Kernel>>, launch_as<Kernel, HasOwn>};
  }

  /// No plan asks for a build that the walker does not have, so the general one takes its place.
  static constexpr tile_build build_at(walker_kind walker, bool fusing, int number) {
    const tile_build* const list = builds.tiles(fusing).items;
    return list[build_of(walker, Backward, list[number]).supported != 0 ? number : 0];
  }

  template <class Walker, bool Fusing, int Number>
  static auto* tile_kernel_at() {
    constexpr tile_build chosen = build_at(Walker::kind, Fusing, Number);
    using type = tile_build_type<chosen.kind, chosen.stages.present, chosen.stages.possible, chosen.only_batch_norm>;
    return static_cast<tile_kernel<Walker, Backward, Own, type>*>(nullptr);
  }

  template <class... Kernels>
  static entry one_of(int build, Kernels*... /*all*/) {
    constexpr decltype(entry::launch) launchers[] = {launch_as<Kernels, true>...};
    return {query_limits<kernel<blanking_kernel>, kernel<Kernels>...>, launchers[build]};
  }

  template <class Walker, bool Fusing, int... Numbers>
  static entry of_walker(int build, std::integer_sequence<int, Numbers...> /*builds*/) {
    return one_of(build, tile_kernel_at<Walker, Fusing, Numbers>()...);
  }

  template <bool Fusing>
  static entry of_tiles(const kernel_choice& which) {
    constexpr std::make_integer_sequence<int, builds.tiles(Fusing).count> all;
    if constexpr (builds.walkers.columns) {
      if (which.walker == walker_kind::columns) return of_walker<columns_walker<T>, Fusing>(which.build, all);
    }
    if constexpr (builds.walkers.planes) {
      if (which.walker == walker_kind::planes) return of_walker<planes_walker<T>, Fusing>(which.build, all);
    }
    if constexpr (builds.walkers.transposing && !Fusing) {
      if (which.walker == walker_kind::transposing) return of_walker<transposing_walker<T>, Fusing>(which.build, all);
    }
    return of_walker<strided_walker<T>, Fusing>(which.build, all);
  }

  template <bool General>
  static entry in_registers(const kernel_choice& which) {
    if constexpr (builds.has_pixels(General)) {
      constexpr stage_choice stages = builds.pixels.get(General);
      if (which.kind == kernel_kind::pixels)
        return entry_of<pixel_kernel<T, Backward, Own, General, stages.present, stages.possible>>();
    }
    constexpr stage_choice stages = builds.small_groups.get(General);
    return which.takes_packs ? entry_of<small_group_kernel<T, Backward, Own, true, stages.present, stages.possible>>()
                             : entry_of<small_group_kernel<T, Backward, Own, false, stages.present, stages.possible>>();
  }

  /// Each `if constexpr` keeps kernels from being compiled that no call of this kind can ask for.
  static entry find(const kernel_choice& which) {
    if constexpr (Kind == norm_kind::group) {
      if (which.kind == kernel_kind::small_groups || which.kind == kernel_kind::pixels)
        return which.is_general ? in_registers<true>(which) : in_registers<false>(which);
    }
    if constexpr (Backward ? Kind != norm_kind::batch : builds.names(set_of<stages::plane_mean>)) {
      if (which.kind == kernel_kind::final_sums) return entry_of<final_sums_kernel<T>, false>();
    }
    if constexpr (Kind != norm_kind::batch && Backward) {
      if (which.kind == kernel_kind::fold) return entry_of<fold_kernel<statistic_t<T>>, false>();
    }
    if constexpr (builds.names(set_of<stages::padding>)) {
      if (which.kind == (Backward ? kernel_kind::border_fold : kernel_kind::border))
        return entry_of<std::conditional_t<Backward, border_fold_kernel<T>, border_kernel>, false>();
    }
    if (which.kind == kernel_kind::blanking) return entry_of<blanking_kernel, false>();
    return which.is_general ? of_tiles<builds.has_two_lists()>(which) : of_tiles<false>(which);
  }

  const Own& own_;
  bool only_loads_;
  cudaStream_t stream_;
};

/// `given` is an activation or a stage.
template <class Tag, class T, norm_kind Kind, bool Backward, class Given>
status run_norm(norm_request request, const Given& given, const workspace& scratch, cudaStream_t stream) {
  using own = typename own_stage_of<Given>::type;
  using activation = std::conditional_t<std::is_same_v<own, stages::activation<Given>>, Given, identity>;
  if constexpr (check_template_arguments<typename tag_traits<Tag>::layout, T, activation>()) {
    note_own_stage<T>(given, request);
    const own stage = own_stage_of<Given>::get(given);
    const compiled_kernels<Tag, T, Kind, Backward, own> kernels(stage, request.options.prepare_only, stream);
    return norm_dispatch(kernels).run(request, scratch);
  } else {
    return {};
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
