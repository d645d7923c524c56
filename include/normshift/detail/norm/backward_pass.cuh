// The maths of backward. With dz = dy * act'(z), and M elements in a domain:
//
//   for each column   A = sum dz             B = sum dz * (x - mean)
//   for each domain   P = sum scale * A      Q = sum scale * B             (scale = gamma * rstd)
//   dx = scale * dz - rstd^2 Q / M * (x - mean) - P / M
#pragma once

#include "../../activations.cuh"
#include "column_sums.cuh"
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
  using unit_sums = registers<real_pair<real>, columns>;

  struct settled_unit {
    unit_coefficients coefficients;
    unit_sums corrections; ///< The factor of (x - mean) in dx, and the constant term.
  };

  NORMSHIFT_DEVICE backward_pass(const tile<Walker>& share, const Activation& activation)
      : tile_(share), parameters_(share.parameters), memory_{share.parameters.shared}, activation_(activation) {}

  NORMSHIFT_DEVICE real_pair<real> read_given(const column_place& place) const {
    return {read_or_zero<real>(parameters_.statistics.given_mean, place.domain),
            read_or_zero<real>(parameters_.statistics.given_rstd, place.domain)};
  }

  NORMSHIFT_DEVICE void prepare_column(int slot, const column_inputs<element>& inputs) const {
    const column_coefficients<real> channel = inputs.channel.coefficients();
    const auto [mean, rstd] = inputs.given;
    memory_.coefficients()[slot] = {channel.centre + mean, channel.scale * rstd, channel.shift, rstd};
  }

  /// Walks down the thread's rows, for a partial of each of its columns.
  template <class Feed>
  NORMSHIFT_DEVICE unit_sums reduce(Feed& feed) const {
    const unit_coefficients coefficients = read_own_coefficients<real>(tile_);
    unit_sums sums = {};
    feed.walk_down([&](const auto& step) {
      const terms term = recompute(step, coefficients);
      unrolled<elements>([&](int i) {
        sums[i % columns].first += term.dz[i];
        sums[i % columns].second += term.dz[i] * term.centred[i];
      });
    });
    return sums;
  }

  NORMSHIFT_DEVICE void deposit(const unit_sums& sums) const {
    if (tile_.role.in_tile) unrolled<columns>([&](int i) { memory_.deposits()[own_deposit(i)] = sums[i]; });
  }

  NORMSHIFT_DEVICE partial read_deposit(int slot, int lane) const {
    const real_pair<real> sums = memory_.deposits()[deposit_index(parameters_.tiling, slot, lane)];
    return {sums.first, sums.second};
  }

  /// What a column adds to its domain. Group norm's own sums have to wait for the other samples.
  NORMSHIFT_DEVICE partial contribution(int slot, const partial& sums) const {
    write_pending_sums(tile_, slot, sums);
    const real weight = weight_in_domain(memory_.coefficients()[slot]);
    return {sums.plain * weight, sums.centred * weight};
  }

  /// What a thread adds to a domain that all its columns are in. Their own sums wait for `write_column_sums`.
  NORMSHIFT_DEVICE partial merge_own_columns(const unit_sums& sums) const {
    if (parameters_.pending.column_sums != nullptr) deposit(sums);
    if (tile_.steps() == 0) return {};
    const unit_coefficients coefficients = read_own_coefficients<real>(tile_);
    partial total = {};
    unrolled<columns>([&](int i) {
      total.plain += sums[i].first * weight_in_domain(coefficients[i]);
      total.centred += sums[i].second * weight_in_domain(coefficients[i]);
    });
    return total;
  }

  /// Leaves the column's correction in `pairs`.
  NORMSHIFT_DEVICE void settle_column(int slot, const column_place& place) const {
    const domain_statistics& statistics = parameters_.statistics;
    column_coefficients<real>& column = memory_.coefficients()[slot];
    partial total = {};
    auto count = static_cast<real>(parameters_.domain_size);
    if (parameters_.stages.reduces || parameters_.stages.collects) {
      total = memory_.totals()[place.local_domain];
      if (place.leads) record(place.domain, total, column.rstd);
    } else if (!parameters_.frozen && count > 0) {
      count = static_cast<const moments<real>*>(statistics.given_moments)[place.domain].count;
      const auto* given = static_cast<const partial*>(statistics.given_sums) + place.domain;
      NORMSHIFT_NO_UNROLL
      for (int part = 0; part < statistics.given_parts; ++part) {
        total = merge(total, given[part * parameters_.tiling.domains]);
      }
    }
    memory_.pairs()[slot] = correction_for(column, total, count);
    // A lone element is its own mean. Its terms would cancel only up to rounding.
    if (!parameters_.frozen && count <= 1) column.scale = 0;
  }

  NORMSHIFT_DEVICE settled_unit read_settled() const {
    settled_unit unit = {read_own_coefficients<real>(tile_), {}};
    if (tile_.thread_has_columns())
      unrolled<columns>([&](int i) { unit.corrections[i] = memory_.pairs()[tile_.own_slot(i)]; });
    return unit;
  }

  /// In place of `settle_column` and `read_settled`, when the tile has one domain. That is at least a pack.
  NORMSHIFT_DEVICE settled_unit settle_own_columns(const partial& total) const {
    settled_unit unit = {read_own_coefficients<real>(tile_), {}};
    const column_coefficients<real>& first = unit.coefficients[0];
    if (tile_.thread_leads()) record(tile_.first_domain, total, first.rstd);
    const real_pair<real> correction = correction_for(first, total, static_cast<real>(parameters_.domain_size));
    unrolled<columns>([&](int i) { unit.corrections[i] = correction; });
    return unit;
  }

  template <class Feed>
  NORMSHIFT_DEVICE void apply(Feed& feed, const settled_unit& unit) const {
    registers<real, columns> bias_sums = {};
    feed.walk_up([&](const auto& step) {
      const terms term = recompute(step, unit.coefficients);
      if (step.has(dresidual_operand)) {
        const bool joins_before = parameters_.residual_mode == residual_mode::before_activation;
        step.store(dresidual_operand, joins_before ? term.dz : step.load(dy_operand));
      }
      values dx;
      unrolled<elements>([&](int i) {
        const real_pair<real>& correction = unit.corrections[i % columns];
        dx[i] = unit.coefficients[i % columns].scale * term.dz[i] +
                (correction.first * term.centred[i] + correction.second);
      });
      if (step.has(result_operand)) step.store(result_operand, dx);
      if (!parameters_.sums_dx) return;
      unrolled<elements>([&](int i) {
        if (step.is_valid(i)) bias_sums[i % columns] += dx[i];
      });
    });
    if (!parameters_.sums_dx) return;
    if (tile_.role.in_tile) unrolled<columns>([&](int i) { memory_.bias_deposits()[own_deposit(i)] = bias_sums[i]; });
    sync_block();
  }

private:
  using values = registers<real, elements>;

  struct terms {
    values centred; ///< x - mean
    values dz;
  };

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
      unrolled<elements>([&](int i) { term.dz[i] *= static_cast<real>(activation_.derivative(z[i])); });
    }
    if (!step.is_whole()) {
      unrolled<elements>([&](int i) {
        if (!step.is_valid(i)) term.centred[i] = term.dz[i] = 0;
      });
    }
    return term;
  }

  NORMSHIFT_DEVICE int own_deposit(int column) const {
    return deposit_index(parameters_.tiling, tile_.own_slot(column), tile_.role.lane);
  }

  /// A batch norm domain has one gamma, so it is weighed last, and its plain sums give dgamma and dbeta.
  NORMSHIFT_DEVICE real weight_in_domain(const column_coefficients<real>& column) const {
    return parameters_.batch_norm ? 1 : column.scale;
  }

  NORMSHIFT_DEVICE void record(int64_t domain, const partial& total, real rstd) const {
    write_if_wanted(parameters_.statistics.totals, domain, total);
    if (parameters_.batch_norm)
      write_parameter_gradients<element>(parameters_, domain, total.centred * rstd, total.plain);
  }

  NORMSHIFT_DEVICE real_pair<real> correction_for(const column_coefficients<real>& column, const partial& total,
                                                  real count) const {
    if (parameters_.frozen || count <= 1) return {};
    const real weight = parameters_.batch_norm ? -column.scale : -1;
    const real normalised = total.centred * column.rstd * variance_weight(count, parameters_.statistics.variance);
    return {weight * normalised * column.rstd, weight * total.plain * reciprocal(count)};
  }

  const tile<Walker>& tile_;
  const norm_parameters& parameters_;
  tile_memory<real, partial> memory_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
