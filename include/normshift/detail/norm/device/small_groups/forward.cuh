// Forward for one member of a small group.
//
// Moments merge as two plain sums around the mean of the first part: the first line's within a warp, and the first
// warp's between warps. In a block that part is one of 32 at most, so the difference that gives m2 loses only a few
// bits. Elements of more than 16 bits would show those, and a cluster has more parts. Both get a second round, around
// the mean that the first gave.
#pragma once

#include "../reduce/moment_accumulators.cuh"
#include "../statistics.cuh"
#include "all_reduce.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Gamma or beta for each element of a member's line. They stay in registers from sample to sample.
template <class Member, class Real>
NORMSHIFT_DEVICE auto load_line_parameter(const void* array, const Member& member, Real otherwise) {
  using element = typename Member::element;
  pack_values<element> values;
  const auto channels = member.channels();
  const auto load = [&](const auto* typed) {
    unrolled<Member::elements>([&](int i) { values[i] = widen(typed[static_cast<uint32_t>(channels[i])]); });
  };
  if (array == nullptr) {
    unrolled<Member::elements>([&](int i) { values[i] = otherwise; });
  } else if (sizeof(element) != 4 && member.features().has(feature::float_parameters)) {
    load(static_cast<const float*>(array));
  } else {
    load(static_cast<const element*>(array));
  }
  return values;
}

template <class Member, class Own>
class group_forward {
public:
  using element = typename Member::element;
  using real = statistic_t<element>;
  using values = pack_values<element>;

  class inputs {
  public:
    NORMSHIFT_DEVICE inputs(const column_sources& /*sources*/, const Member& member)
        : x_(member.start_loading(x_operand, 0)) {}

    /// In place, since nothing is kept of a step without a sample. Given zeros for that, ptxas may load into other
    /// registers and wait for them at once, which takes a fifth longer.
    NORMSHIFT_DEVICE void advance(const column_sources& /*sources*/, const Member& member) {
      member.load_next(x_operand, x_);
    }
    NORMSHIFT_DEVICE values get() const { return x_.get(); }

  private:
    typename Member::loaded x_;
  };

  NORMSHIFT_DEVICE group_forward(const small_group_parameters& parameters, const Member& member, const Own& own)
      : parameters_(parameters), members_(parameters.members), constants_(parameters.constants),
        saved_(parameters.saved), features_(member.features()), member_(member), own_(own),
        gamma_(load_line_parameter(parameters.sources.gamma, member, real{1})),
        beta_(load_line_parameter(parameters.sources.beta, member, real{0})),
        own_count_(static_cast<real>(count_bits(member.valid))),
        count_(sum_over_lanes(members_, member, real_pair<real>{own_count_, 0}).first),
        weight_(reciprocal(larger<real>(count_, 1))), result_(parameters.conversion, features_) {}

  template <class LoadNext>
  NORMSHIFT_DEVICE void normalise(values x, int step, LoadNext load_next) {
    load_next();
    const stage_chain<Member, Own, false> stages(member_, own_);
    const channel_terms<values> terms = member_.terms();
    if (features_.has(feature::summed)) x = stages.before_statistics(x);
    if (features_.has(feature::matrices)) x = x + terms.addend;
    if (features_.has(feature::summed)) {
      const pack_bits sum = Member::narrow(x);
      if (features_.has(sum_operand)) member_.store(sum_operand, sum);
      x = widen_pack<element>(sum);
    }
    const auto [mean, rstd] = statistics_of(x, step);
    if ((member_.lane | member_.warp) == 0 && member_.has_sample()) {
      write_if_wanted(saved_.mean, member_.statistic(), mean);
      write_if_wanted(saved_.rstd, member_.statistic(), rstd);
    }
    unrolled<Member::elements>(
        [&, mean = mean, rstd = rstd](int i) { x[i] = multiply_add(x[i] - mean, gamma_[i] * rstd, beta_[i]); });
    if (features_.has(feature::matrices)) x = x.times_plus(terms.gain, terms.offset);
    result_.write(member_, stages.after_statistics(x));
  }

  NORMSHIFT_DEVICE void finish() const { result_.finish(); }

private:
  static constexpr int rounds = sizeof(element) == 2 ? 1 : 2;

  NORMSHIFT_DEVICE static real_pair<real> around(const moments<real>& part, real pivot) {
    const real gap = part.mean - pivot;
    const real weighted = multiply(part.count, gap);
    return {weighted, multiply_add(weighted, gap, part.m2)};
  }

  NORMSHIFT_DEVICE static moments<real> from_sums(const real_pair<real>& sums, real pivot, real count, real weight) {
    const real mean_gap = multiply(sums.first, weight);
    return {count, pivot + mean_gap, multiply_add(-sums.first, mean_gap, sums.second)};
  }

  NORMSHIFT_DEVICE real_pair<real> statistics_of(const values& x, int step) const {
    moments<real> own = moments_of_line(x, moment_unit<element>(features_).shrink,
                                        Member::takes_packs ? Member::all_valid : member_.valid);
    own.count = own_count_;
    moments<real> total = own;
    unrolled<rounds>([&](int /*round*/) {
      const real pivot = from_first_lane(member_, total.mean);
      total = from_sums(sum_over_lanes(members_, member_, around(own, pivot)), pivot, count_, weight_);
    });
    if (members_.all_warps == 1) {
      total = {0, from_first_lane(member_, total.mean), from_first_lane(member_, total.m2)};
    } else {
      share_between_warps(parameters_, member_, step, total);
      total = load_warp_partial<moments<real>>(member_.partials(step));
      const auto merge_warps = [&] {
        const real pivot = total.mean;
        const auto terms = [&](const moments<real>& part) { return around(part, pivot); };
        total = from_sums(sum_over_warps<moments<real>>(members_, member_, step, terms), pivot, 0,
                          value_of<real>(parameters_.element_weight));
      };
      merge_warps();
      if (rounds > 1 || member_.is_in_cluster()) merge_warps();
    }
    total.count = value_of<real>(parameters_.elements);
    return mean_and_rstd<element>(total, constants_, features_);
  }

  const small_group_parameters& parameters_;
  const group_members& members_;
  const domain_constants& constants_;
  const saved_statistics& saved_;
  const launch_features& features_;
  const Member& member_;
  const Own& own_;
  values gamma_, beta_;
  real own_count_;
  real count_; // Of the group's elements in this warp. Only its first lane has it.
  real weight_;
  result_writer<element, Member::possible> result_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
