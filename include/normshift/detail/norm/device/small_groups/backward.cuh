// Backward for one member of a small group, by the formulas of tiles/passes/backward.cuh. Each element's sums for
// dgamma and dbeta stay in registers over all of the thread's samples.
#pragma once

#include "forward.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Member, class Activation>
class group_backward {
public:
  using element = typename Member::element;
  using real = statistic_t<element>;
  static constexpr int elements = pack_elements<element>;

  struct terms {
    pack_values<element> centred; ///< x - mean
    pack_values<element> dy;
    real rstd;
  };

  class inputs {
  public:
    NORMSHIFT_DEVICE inputs(const column_sources& sources, const Member& member, int ahead)
        : x_(member.load(x_operand, ahead)), dy_(member.load(dy_operand, ahead)) {
      if (!member.has_sample(ahead)) return;
      mean_ = static_cast<const real*>(sources.mean)[member.statistic(ahead)];
      rstd_ = static_cast<const real*>(sources.spread)[member.statistic(ahead)];
    }

    NORMSHIFT_DEVICE terms get() const {
      terms term = {x_.get(), dy_.get(), rstd_};
      unrolled<elements>([&](int i) { term.centred[i] -= mean_; });
      return term;
    }

  private:
    typename Member::loaded x_, dy_;
    real mean_ = 0;
    real rstd_ = 0;
  };

  NORMSHIFT_DEVICE group_backward(const small_group_parameters& parameters, const launch_features& features,
                                  const Member& member, const Activation& activation)
      : parameters_(parameters), features_(features), member_(member), activation_(activation),
        gamma_(load_line_parameter(parameters.sources.gamma, features, member, real{1})),
        beta_(load_line_parameter(parameters.sources.beta, features, member, real{0})) {}

  template <class LoadNext>
  NORMSHIFT_DEVICE void normalise(const terms& term, int step, LoadNext load_next) {
    if (Member::takes_packs) load_next();
    const uint32_t valid = member_.valid_at();
    pack_values<element> dx;
    real_pair<real> sums = {};
    unrolled<elements>([&](int i) {
      const real scale = gamma_[i] * term.rstd;
      const real dz = gradient_through(activation_, term.centred[i] * scale + beta_[i], term.dy[i]);
      const real product = dz * term.centred[i];
      dx[i] = scale * dz;
      if ((valid >> i & 1U) == 0) return;
      sums.first += dx[i];
      sums.second += scale * product;
      shares_[i].first += term.rstd * product;
      shares_[i].second += dz;
    });
    if (!Member::takes_packs) load_next(); // Lines need the registers that dy had.

    const group_members& members = parameters_.members;
    sums = sum_over_lanes(members, member_, sums);
    if (members.all_warps == 1) {
      sums = {from_first_lane(member_, sums.first), from_first_lane(member_, sums.second)};
    } else {
      share_between_warps(parameters_, member_, step, sums);
      sums = sum_over_warps<real_pair<real>>(members, member_, step, [](const real_pair<real>& part) { return part; });
    }
    const real_pair<real> correction = correction_for<real>({term.rstd, 1}, {sums.first, sums.second},
                                                            value_of<real>(parameters_.constants.mean_weight),
                                                            value_of<real>(parameters_.constants.variance_weight));
    unrolled<elements>([&](int i) { dx[i] += correction.first * term.centred[i] + correction.second; });
    member_.store(dx);
  }

  /// Adds up the block's shares of each channel's dgamma and dbeta, and leaves that for `take_final_sums`.
  NORMSHIFT_DEVICE void finish() const {
    if (!features_.has(feature::sums_affine)) return;
    const Member member(parameters_); // Worked out anew, which spares the steps its registers.
    const group_tiling& tiling = parameters_.tiling;
    const group_numbering& numbering = parameters_.numbering;
    const auto channels = static_cast<int>(numbering.channels.value);
    const auto period = static_cast<int>(numbering.period.value);
    const auto plane = static_cast<int>(numbering.plane.value);
    const auto tile_groups = static_cast<int>(tiling.tile_groups.value);
    auto* const shares = reinterpret_cast<real_pair<real>*>(shared_memory());
    sync_block();
    unrolled<elements>([&](int i) {
      if ((member.valid >> i & 1U) != 0) shares[member.slot * channels * plane + member.element_number(i)] = shares_[i];
    });
    sync_block();

    const auto gather = [&](int column, strided_range items) {
      const division<int> own = divide(column, numbering.channels);
      return merge_range<2>(real_pair<real>{}, items, tiling.tile_samples * plane, [&](int item) {
        const auto [sample, pixel] = divide(item, numbering.plane);
        const auto [outer, inner] = divide(pixel, numbering.period);
        return shares[(sample * tile_groups + own.quotient) * channels * plane +
                      (outer * channels + own.remainder) * period + inner];
      });
    };
    const int64_t first = (int64_t{member.split} * tiling.groups + member.first_group) * channels;
    reduce_by_subwarps({thread_index(), block_threads()}, parameters_.channel_subwarp_log2,
                       smaller(tile_groups, tiling.groups - member.first_group) * channels, gather,
                       [&](int column, const real_pair<real>& total) {
                         gradient_message<real>(total).write(
                             gradient_message<real>::nth(parameters_.pairs, first + column));
                       });
  }

private:
  const small_group_parameters& parameters_;
  const launch_features& features_;
  const Member& member_;
  const Activation& activation_;
  pack_values<element> gamma_, beta_;
  registers<real_pair<real>, elements> shares_ = {};
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
