// The maths of backward. With dz = dy * act'(z), and M elements in a domain:
//
//   for each column   A = sum dz             B = sum dz * (x - mean)
//   for each domain   P = sum scale * A      Q = sum scale * B             (scale = gamma * rstd)
//   dx = scale * dz - rstd^2 Q / M * (x - mean) - P / M
#pragma once

#include "../../activations.cuh"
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

  /// Walks down the thread's rows, and deposits its partial for each of its columns.
  template <class Feed>
  NORMSHIFT_DEVICE void reduce(Feed& feed) const {
    const unit_coefficients coefficients = read_coefficients();
    unit_sums sums = {};
    feed.walk_down([&](const auto& step) {
      const terms term = recompute(step, coefficients);
      unrolled<elements>([&](int i) {
        sums[i % columns].first += term.dz[i];
        sums[i % columns].second += term.dz[i] * term.centred[i];
      });
    });
    deposit(sums);
  }

  NORMSHIFT_DEVICE partial read_deposit(int slot, int lane) const {
    const real_pair<real> sums = memory_.deposits()[deposit_index(parameters_.tiling, slot, lane)];
    return {sums.first, sums.second};
  }

  /// What a column adds to its domain. A batch norm domain has one gamma, so it is weighed last, and its plain sums
  /// give dgamma and dbeta. Group norm's have to wait for the other samples.
  NORMSHIFT_DEVICE partial contribution(int slot, const partial& sums) const {
    if (parameters_.batch_norm) return sums;
    const column_coefficients<real> column = memory_.coefficients()[slot];
    write_if_wanted(parameters_.pending.column_sums, pending_index(slot),
                    real_pair<real>{sums.plain, sums.centred * column.rstd});
    return {sums.plain * column.scale, sums.centred * column.scale};
  }

  /// Leaves the factor of (x - mean) and the constant term of dx in `pairs`.
  NORMSHIFT_DEVICE void settle_column(int slot, const column_place& place) const {
    const domain_statistics& statistics = parameters_.statistics;
    column_coefficients<real>& column = memory_.coefficients()[slot];
    partial total = {};
    auto count = static_cast<real>(parameters_.domain_size);
    if (parameters_.stages.reduces || parameters_.stages.collects) {
      total = memory_.totals()[place.local_domain];
      if (place.leads) write_if_wanted(statistics.totals, place.domain, total);
      if (place.leads && parameters_.batch_norm) {
        write_parameter_gradients<element>(parameters_, place.channel, total.centred * column.rstd, total.plain);
      }
    } else if (!parameters_.frozen && count > 0) {
      count = static_cast<const moments<real>*>(statistics.given_moments)[place.domain].count;
      const auto* given = static_cast<const partial*>(statistics.given_sums) + place.domain;
      NORMSHIFT_NO_UNROLL
      for (int part = 0; part < statistics.given_parts; ++part) {
        total = merge(total, given[part * parameters_.tiling.domains]);
      }
    }

    real_pair<real> correction = {};
    if (!parameters_.frozen && count > 1) {
      const real weight = parameters_.batch_norm ? -column.scale : -1;
      const real normalised = total.centred * column.rstd * variance_weight(count, statistics.variance);
      correction = {weight * normalised * column.rstd, weight * total.plain * reciprocal(count)};
    } else if (!parameters_.frozen) {
      column.scale = 0; // A lone element is its own mean. Its terms would cancel only up to rounding.
    }
    memory_.pairs()[slot] = correction;
  }

  template <class Feed>
  NORMSHIFT_DEVICE void apply(Feed& feed) const {
    const unit_coefficients coefficients = read_coefficients();
    unit_sums corrections = {};
    if (tile_.thread_has_columns())
      unrolled<columns>([&](int i) { corrections[i] = memory_.pairs()[tile_.own_slot(i)]; });
    const bool wants_dbias = parameters_.gradients.dbias.data != nullptr;
    unit_sums bias_sums = {};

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
      if (!wants_dbias) return;
      unrolled<elements>([&](int i) {
        if (step.is_valid(i)) bias_sums[i % columns].first += dx[i];
      });
    });
    if (wants_dbias) write_bias_sums(bias_sums);
  }

private:
  using values = registers<real, elements>;
  using unit_coefficients = registers<column_coefficients<real>, columns>;
  using unit_sums = registers<real_pair<real>, columns>;

  struct terms {
    values centred; ///< x - mean
    values dz;
  };

  NORMSHIFT_DEVICE unit_coefficients read_coefficients() const {
    unit_coefficients coefficients = {};
    if (tile_.thread_has_columns()) {
      unrolled<columns>([&](int i) { coefficients[i] = memory_.coefficients()[tile_.own_slot(i)]; });
    }
    return coefficients;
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
      unrolled<elements>([&](int i) { term.dz[i] *= static_cast<real>(activation_.derivative(z[i])); });
    }
    if (!step.is_whole()) {
      unrolled<elements>([&](int i) {
        if (!step.is_valid(i)) term.centred[i] = term.dz[i] = 0;
      });
    }
    return term;
  }

  NORMSHIFT_DEVICE void deposit(const unit_sums& sums) const {
    if (!tile_.role.in_tile) return;
    unrolled<columns>([&](int i) {
      memory_.deposits()[deposit_index(parameters_.tiling, tile_.own_slot(i), tile_.role.lane)] = sums[i];
    });
  }

  NORMSHIFT_DEVICE int64_t pending_index(int slot) const {
    const norm_tiling& tiling = parameters_.tiling;
    return tile_.role.row_part * (tiling.domains * tiling.domain_columns) + tile_.first_column +
           tile_.local_column(slot);
  }

  NORMSHIFT_DEVICE void write_bias_sums(const unit_sums& sums) const {
    deposit(sums);
    sync_block();
    fold(
        block_crews(parameters_.tiling.column_crew), tile_.slots(), parameters_.tiling.lanes,
        [&](int slot, int lane) { return read_deposit(slot, lane); },
        [&](int slot, const partial& sum) {
          if (!tile_.holds(slot)) return;
          write_if_wanted(parameters_.pending.bias_sums, pending_index(slot), sum.plain);
          if (parameters_.pending.bias_sums != nullptr) return;
          const column_place place = tile_.place(slot);
          write_if_wanted<element>(parameters_.gradients.dbias, place.sample, place.channel, sum.plain);
        });
  }

  const tile<Walker>& tile_;
  const norm_parameters& parameters_;
  tile_memory<real, partial> memory_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
