// The maths of backward. With dz = dy * act'(z), and M elements in a domain:
//
//   for each column   A = sum dz             B = sum dz * (x - mean)
//   for each domain   P = sum scale * A      Q = sum scale * B             (scale = gamma * rstd)
//   dx = scale * dz - rstd^2 Q / M * (x - mean) - P / M
#pragma once

#include "../../activations.cuh"
#include "column_sums.cuh"
#include "long_sums.cuh"
#include "statistics.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Activation>
class backward_pass {
public:
  using element = typename Walker::element;
  using real = statistic_t<element>;
  using partial = gradient_sums<real>;
  static constexpr bool backward = true;
  static constexpr int columns = Walker::columns;
  static constexpr int elements = Walker::elements;
  using unit_coefficients = registers<column_coefficients<real>, columns>;
  using accumulator = registers<column_sums<real>, columns>;

  NORMSHIFT_DEVICE backward_pass(const tile<Walker>& share, const Activation& activation)
      : tile_(share), parameters_(share.parameters), memory_{share.parameters.shared}, activation_(activation) {}

  NORMSHIFT_DEVICE void prepare_column(int column, const column_inputs<Walker>& inputs) const {
    const auto [mean, rstd] = inputs.given;
    const channel_values<element>& channel = inputs.channel;
    column_coefficients<real> coefficients = channel.coefficients(parameters_, memory_.padded(inputs.place.domain));
    coefficients.centre += mean;
    coefficients.scale *= rstd;
    const real_pair<real> given = {rstd, tile_.stages.batch_norm ? coefficients.scale : 1};

    bool lone = tile_.stages.lone_elements;
    if (!tile_.stages.own_totals) {
      const real count = given_count(inputs.place.statistic);
      lone = count == 1;
      if (inputs.place.opens)
        memory_.results()[coefficients.result] =
            count <= 1 ? real_pair<real>{}
                       : correction_for(given, given_total(inputs.place.statistic), reciprocal(count),
                                        variance_weight(count, parameters_.statistics.variance));
    }
    // A lone element is its own mean. Its terms would cancel only up to rounding.
    if (lone) coefficients.scale = 0;

    memory_.coefficients()[memory_.padded(column)] = coefficients;
    if (inputs.place.opens && (tile_.stages.reduces || tile_.stages.collects))
      memory_.given()[inputs.place.domain] = given;
    if (sums_columns(tile_.stages))
      memory_.factors()[column] = {rstd, channel.modulation(), channel.gamma(parameters_), channel.beta(parameters_)};
  }

  /// Walks down the thread's rows, for a partial of each of its columns.
  template <class Feed>
  NORMSHIFT_DEVICE accumulator reduce(Feed& feed) const {
    const unit_coefficients coefficients = memory_.coefficients_of(tile_.own_unit());
    return sum_in_stretches<accumulator>(parameters_.shared, feed, [&](accumulator& sums, const auto& step) {
      const terms term = recompute(step, coefficients);
      unrolled<columns>([&](int column) {
        sums[column].gradient.plain += sum_of_column(column, [&](int i) { return term.dz[i]; });
        sums[column].gradient.centred += sum_of_column(column, [&](int i) { return term.dz[i] * term.centred[i]; });
      });
      if (!tile_.stages.sums_bias) return;
      unrolled<columns>(
          [&](int column) { sums[column].centred += sum_of_column(column, [&](int i) { return term.centred[i]; }); });
    });
  }

  /// A batch norm domain has one gamma, so it is weighed last, and its plain sums give dgamma and dbeta.
  NORMSHIFT_DEVICE auto column_partials(const accumulator& sums) const {
    const unit_coefficients coefficients = memory_.coefficients_of(tile_.own_unit());
    registers<partial, columns> own;
    unrolled<columns>([&](int i) {
      const real weight = tile_.stages.batch_norm ? 1 : coefficients[i].scale;
      own[i] = {sums[i].gradient.plain * weight, sums[i].gradient.centred * weight};
    });
    return own;
  }

  NORMSHIFT_DEVICE real_pair<real> result_of(int domain, const partial& total) const {
    const domain_constants& constants = parameters_.constants;
    if (tile_.stages.lone_elements) return {};
    return correction_for(memory_.given()[domain], total, value_of<real>(constants.mean_weight),
                          value_of<real>(constants.variance_weight));
  }

  NORMSHIFT_DEVICE void record(int domain) const {
    const partial total = memory_.totals()[domain];
    const int64_t index = tile_.first_domain + domain;
    if (tile_.stages.records_totals) write_if_wanted(rarely_read(parameters_.statistics).totals, index, total);
    if (!tile_.stages.batch_norm) return;
    const channel_gradients& gradients = rarely_read(parameters_.gradients);
    gradient_target<element>(parameters_, gradients.dgamma, index).write(total.centred * memory_.given()[domain].first);
    gradient_target<element>(parameters_, gradients.dbeta, index).write(total.plain);
  }

  template <class Feed>
  NORMSHIFT_DEVICE void apply(Feed& feed) const {
    const unit_coefficients coefficients = memory_.coefficients_of(tile_.own_unit());
    registers<real_pair<real>, columns> corrections;
    unrolled<columns>([&](int i) { corrections[i] = memory_.results()[coefficients[i].result]; });
    feed.walk_up([&](const auto& step) {
      const terms term = recompute(step, coefficients);
      if (step.has(dresidual_operand)) {
        const bool joins_before = parameters_.residual_mode == residual_mode::before_activation;
        step.store(dresidual_operand, joins_before ? term.dz : step.load(dy_operand));
      }
      values dx;
      unrolled<elements>([&](int i) {
        const real_pair<real>& correction = corrections[i % columns];
        dx[i] = coefficients[i % columns].scale * term.dz[i] + (correction.first * term.centred[i] + correction.second);
      });
      if (step.has(result_operand)) step.store(result_operand, dx);
    });
  }

private:
  using values = registers<real, elements>;

  struct terms {
    values centred; ///< x - mean
    values dz;
  };

  /// A step's own sum comes first, so that the running one is rounded once a step.
  template <class Term>
  NORMSHIFT_DEVICE static real sum_of_column(int column, Term term_of) {
    real sum = term_of(column); // NOLINT(misc-const-correctness): it grows in some builds.
    if constexpr (elements > columns) unrolled<elements - 1>([&](int i) { sum += term_of(i + 1); });
    return sum;
  }

  /// Both terms are 0 for elements that are not the thread's.
  template <class Step>
  NORMSHIFT_DEVICE terms recompute(const Step& step, const unit_coefficients& coefficients) const {
    terms term = {step.load(x_operand), step.load(dy_operand)};
    unrolled<elements>([&](int i) { term.centred[i] -= coefficients[i % columns].centre; });
    if (!step.is_plain() && std::is_same_v<Activation, relu> && parameters_.relu_mask != nullptr) {
      const uint32_t positive = step.load_mask();
      unrolled<elements>([&](int i) { term.dz[i] = (positive >> i & 1U) != 0 ? term.dz[i] : 0; });
    } else if constexpr (!std::is_same_v<Activation, identity>) {
      values z;
      unrolled<elements>(
          [&](int i) { z[i] = term.centred[i] * coefficients[i % columns].scale + coefficients[i % columns].shift; });
      if (step.has(residual_operand)) {
        const values residual = step.load(residual_operand);
        unrolled<elements>([&](int i) { z[i] += residual[i]; });
      }
      unrolled<elements>([&](int i) { term.dz[i] = gradient_through(activation_, z[i], term.dz[i]); });
    }
    if (!step.is_whole()) {
      unrolled<elements>([&](int i) {
        if (!step.is_valid(i)) term.centred[i] = term.dz[i] = 0;
      });
    }
    return term;
  }

  /// The elements of a domain in all the parts of a split call. 0 if the statistics do not depend on any.
  NORMSHIFT_DEVICE real given_count(int64_t statistic) const {
    if (!parameters_.has_given_sums) return 0;
    return static_cast<const moments<real>*>(parameters_.statistics.given_moments)[statistic].count;
  }

  NORMSHIFT_DEVICE partial given_total(int64_t statistic) const {
    const auto* const sums = static_cast<const partial*>(parameters_.statistics.given_sums) + statistic;
    long_total<partial> total;
    NORMSHIFT_NO_UNROLL
    for (int part = 0; part < parameters_.statistics.given_parts; ++part) {
      total.add(sums[part * slicing_of<Walker>(parameters_).domains]);
    }
    return total.get();
  }

  /// The factor of (x - mean) in dx, and the constant term. `given` is rstd, and the weight that the total still lacks.
  NORMSHIFT_DEVICE static real_pair<real> correction_for(const real_pair<real>& given, const partial& total,
                                                         real mean_weight, real variance_weight) {
    const auto [own_rstd, weight] = given;
    // The factor has rstd twice. Once that underflows it would be lost without a trace.
    const real rstd = own_rstd < least_rstd<real> ? not_a_number<real> : own_rstd;
    return {-weight * (total.centred * rstd * variance_weight) * rstd, -weight * total.plain * mean_weight};
  }

  const tile<Walker>& tile_;
  const norm_parameters& parameters_;
  tile_memory<Walker, partial> memory_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
