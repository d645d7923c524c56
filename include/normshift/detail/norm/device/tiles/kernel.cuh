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

template <class Walker, bool Backward, class Activation, build_kind Kind>
struct norm_policy {
  static constexpr bool is_grid = plain_kind(Kind) == build_kind::grid || is_stashing(Kind);
  static constexpr bool is_general = detail::is_general(Kind);
  static constexpr bool fuses = is_fusing(Kind);
  static constexpr bool is_strided = Walker::kind == walker_kind::strided;
  static constexpr feature_set required = build_of(Walker::kind, Backward, Kind).required;
  static constexpr feature_set supported = build_of(Walker::kind, Backward, Kind).supported;

  using walker = Walker;
  using activation = Activation;
  using pass = std::conditional_t<Backward, backward_pass<Walker, Activation>, forward_pass<Walker, Activation>>;
  using storage =
      std::conditional_t<is_strided, line_storage<Walker, Backward, fuses>, ring_storage<Walker, Backward, Kind>>;
  /// A forward that reduces needs its coefficients last, but the strided walker has no registers for them to wait in,
  /// and a sum needs its bias first.
  using setup = column_setup<pass, Walker, Backward || Kind == build_kind::applying || is_strided || fuses, is_general>;

  using partial = typename pass::partial;
  using local = either<feature::cluster, cluster_protocol<Walker, partial>, block_protocol<Walker, partial>>;
  using grid = workspace_protocol<Walker, partial, short_total<partial>>;
  using global = workspace_protocol<Walker, partial, long_total<partial>>;
  using any = either<feature::grid | feature::two_launches, global, local>;
  using exchange = team_exchange<std::conditional_t<is_general, any, std::conditional_t<is_grid, grid, local>>>;
};

template <class Activation>
struct norm_kernel_arguments {
  norm_parameters parameters;
  Activation activation;
};

/// The threads that should fit an SM, which sets the registers of each: 64, 80 or 128, the fewest without spills.
/// A thread keeps up to six values for each of its columns.
template <class Walker, bool Backward, bool Fuses, bool Stashes>
inline constexpr int resident_threads = [] {
  if (Stashes) return stashing_threads;
  if (sizeof(typename Walker::element) == 8) return 512;
  const bool heavy = Walker::kind == walker_kind::strided || Walker::columns == 8;
  if (Backward || Fuses) return heavy ? 512 : 768;
  return heavy ? 768 : 1024;
}();

NORMSHIFT_BEGIN_LAUNCHERS

template <class Walker, bool Backward, class Activation, build_kind Kind>
NORMSHIFT_KERNEL((resident_threads<Walker, Backward, is_fusing(Kind), is_stashing(Kind)>))
void norm_kernel(const NORMSHIFT_GRID_CONSTANT norm_kernel_arguments<Activation> arguments) {
  if constexpr (NORMSHIFT_HAS_KERNELS) {
    using policy = norm_policy<Walker, Backward, Activation, Kind>;
    const norm_parameters& parameters = arguments.parameters;
    const launch_features features = {(parameters.needs & policy::supported) | policy::required};
    norm_agent<policy>(parameters, features, arguments.activation).run();
  }
}

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
