// The kernel behind both norms, and the parts that each of its builds is made of.
#pragma once

#include "agent.cuh"
#include "exchange/block_protocol.cuh"
#include "exchange/cluster_protocol.cuh"
#include "exchange/exchange.cuh"
#include "exchange/workspace_protocol.cuh"
#include "passes/backward.cuh"
#include "passes/column_setup.cuh"
#include "passes/forward.cuh"
#include "storage/lines.cuh"
#include "storage/ring.cuh"
#include "walkers/columns.cuh"
#include "walkers/planes.cuh"
#include "walkers/strided.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `Build` is a `tile_build_type`, and `Own` the stage that the call brings.
template <class Walker, bool Backward, class Own, class Build>
struct norm_policy {
  static constexpr tile_build chosen = Build::value;
  static constexpr bool stashes = chosen.stashes();
  static constexpr bool is_grid = chosen.kind == build_kind::grid || stashes;
  static constexpr bool is_general = chosen.is_general();
  static constexpr bool is_strided = Walker::kind == walker_kind::strided;
  static constexpr feature_set required = build_of(Walker::kind, Backward, chosen).required;
  static constexpr feature_set supported = build_of(Walker::kind, Backward, chosen).supported;
  static constexpr stage_set present = chosen.stages.present;
  static constexpr stage_set possible = chosen.stages.possible;

  /// The threads that should fit an SM, which sets the registers of each: 64, 80 or 128, the fewest without spills.
  /// A thread keeps up to six values for each of its columns.
  static constexpr int resident_threads = [] {
    if (stashes) return stashing_threads;
    if (sizeof(typename Walker::element) == 8) return 512;
    const bool heavy = is_strided || Walker::columns == 8;
    if (Backward || chosen.fuses() || chosen.stages.has(set_of<own_stage::operands>)) return heavy ? 512 : 768;
    return heavy ? 768 : 1024;
  }();

  using walker = Walker;
  using own = Own;
  using arguments =
      kernel_arguments<typename Walker::parameters_type, typename Walker::record, record_count(possible), Own>;
  using pass = std::conditional_t<Backward, backward_pass<Walker, Own>, forward_pass<Walker, Own>>;
  using storage =
      std::conditional_t<is_strided, line_storage<Walker, Backward, possible>, ring_storage<Walker, Backward, Build>>;
  /// A forward that reduces needs its coefficients last, but the strided walker has no registers for them to wait in,
  /// and a sum needs its addend first.
  using setup =
      column_setup<pass, Walker, Backward || chosen.kind == build_kind::applying || is_strided || chosen.fuses(),
                   is_general>;

  using partial = typename pass::partial;
  using local = either<feature::cluster, cluster_protocol<Walker, partial>, block_protocol<Walker, partial>>;
  using grid = workspace_protocol<Walker, partial, short_total<partial>>;
  using global = workspace_protocol<Walker, partial, long_total<partial>>;
  using any = either<feature::grid | feature::two_launches, global, local>;
  using exchange = team_exchange<std::conditional_t<is_general, any, std::conditional_t<is_grid, grid, local>>>;
};

NORMSHIFT_BEGIN_LAUNCHERS

template <class Policy>
NORMSHIFT_KERNEL(Policy::resident_threads)
void norm_kernel(const NORMSHIFT_GRID_CONSTANT typename Policy::arguments arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    const tile_launch<typename Policy::walker> launch = {
        arguments.parameters, {arguments.records, Policy::possible}, features_of<Policy>(arguments.parameters.needs)};
    norm_agent<Policy>(launch, arguments.own).run();
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
