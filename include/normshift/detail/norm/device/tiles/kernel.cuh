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
#include "walkers/planes.cuh"
#include "walkers/strided.cuh"
#include "walkers/transposing.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// `Build` is a `tile_build_type`, and `Own` the stage that the call brings.
template <class Walker, bool Backward, class Own, class Build, class Needs = known_needs<>>
struct tile_kernel {
  static constexpr tile_build chosen = Build::value;
  static constexpr bool stashes = chosen.stashes();
  static constexpr bool is_grid = chosen.kind == build_kind::grid || stashes;
  static constexpr bool is_general = chosen.is_general();
  static constexpr bool is_strided = Walker::kind == walker_kind::strided;
  static constexpr build known = Needs::narrow(build_of(Walker::kind, Backward, chosen));
  static constexpr stage_set possible = chosen.stages.possible;
  static constexpr int threads = resident_threads(Walker::kind, Backward, sizeof(typename Walker::element), chosen);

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

  NORMSHIFT_DEVICE static void run(const arguments& given) {
    const tile_launch<Walker> launch = {
        given.parameters, {given.records, possible}, features_of<tile_kernel>(given.parameters.needs)};
    norm_agent<tile_kernel>(launch, given.own).run();
  }
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
