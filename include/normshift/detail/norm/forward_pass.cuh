// The maths of forward: y = act((x - mean) * rstd * gamma + beta).
#pragma once

#include "../../activations.cuh"
#include "moment_accumulators.cuh"
#include "statistics.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Activation>
class forward_pass {
public:
  using element = typename Walker::element;
  using real = statistic_t<element>;
  using partial = moments<real>;
  static constexpr bool backward = false;
  static constexpr int columns = Walker::columns;
  static constexpr int elements = Walker::elements;
  using accumulator =
      std::conditional_t<columns == elements, column_moments<real, columns>, pack_moments<real, elements>>;
  using unit_coefficients = registers<column_coefficients<real>, columns>;

  NORMSHIFT_DEVICE forward_pass(const tile<Walker>& share, const Activation& activation)
      : tile_(share), parameters_(share.parameters), memory_{share.parameters.shared}, activation_(activation) {}

  NORMSHIFT_DEVICE real_pair<real> read_given(const column_place& place) const {
    const domain_statistics& statistics = parameters_.statistics;
    if (statistics.given_mean == nullptr) {
      return place.leads ? read_running_statistics<real>(statistics, place.domain) : real_pair<real>{};
    }
    const void* spread = statistics.given_rstd != nullptr ? statistics.given_rstd : statistics.given_variance;
    return {read_or_zero<real>(statistics.given_mean, place.domain), read_or_zero<real>(spread, place.domain)};
  }

  NORMSHIFT_DEVICE void prepare_column(int slot, const column_inputs<element>& inputs) const {
    memory_.coefficients()[slot] = inputs.channel.coefficients();
    memory_.pairs()[slot] = inputs.given;
  }

  /// Walks down the thread's rows, for a partial of each of its columns.
  template <class Feed>
  NORMSHIFT_DEVICE accumulator reduce(Feed& feed) const {
    accumulator gathered;
    feed.walk_down([&](const auto& step) { gathered.add(step.load(x_operand), step); });
    return gathered;
  }

  NORMSHIFT_DEVICE void deposit(const accumulator& gathered) const {
    if (!tile_.role.in_tile) return;
    memory_.counts()[deposit_index(parameters_.tiling, tile_.role.unit, tile_.role.lane)] = gathered.column(0).count;
    unrolled<columns>([&](int i) {
      const int index = deposit_index(parameters_.tiling, tile_.own_slot(i), tile_.role.lane);
      memory_.deposits()[index] = {gathered.column(i).mean, gathered.column(i).m2};
    });
  }

  NORMSHIFT_DEVICE partial read_deposit(int slot, int lane) const {
    const real_pair<real> deposit = memory_.deposits()[deposit_index(parameters_.tiling, slot, lane)];
    return {memory_.counts()[deposit_index(parameters_.tiling, tile_.unit_of(slot), lane)], deposit.first,
            deposit.second};
  }

  /// What a column adds to its domain. A bias only moves its mean.
  NORMSHIFT_DEVICE partial contribution(int slot, partial column) const {
    if (column.count > 0) column.mean -= memory_.coefficients()[slot].centre;
    return column;
  }

  /// What a thread adds to a domain that all its columns are in.
  NORMSHIFT_DEVICE partial merge_own_columns(const accumulator& gathered) const {
    const real count = gathered.column(0).count;
    if (count == 0) return {};
    registers<real, columns> means;
    real m2 = 0;
    unrolled<columns>([&](int i) { means[i] = gathered.column(i).mean, m2 += gathered.column(i).m2; });
    if (parameters_.channels.bias.data != nullptr)
      unrolled<columns>([&](int i) { means[i] -= memory_.coefficients()[tile_.own_slot(i)].centre; });
    const partial of_means = moments_of(means);
    return {count * columns, of_means.mean, m2 + count * of_means.m2};
  }

  NORMSHIFT_DEVICE void settle_column(int slot, const column_place& place) const {
    const domain_statistics& statistics = parameters_.statistics;
    const real_pair<real> given = memory_.pairs()[slot];
    real mean = given.first;
    real rstd = given.second;
    if (statistics.given_mean == nullptr) {
      const partial total = memory_.totals()[place.local_domain];
      mean = total.mean;
      rstd = inverse_deviation(statistics, total);
      if (place.leads) record_moments(statistics, place.domain, total, given);
    } else if (statistics.given_rstd == nullptr) {
      rstd = inverse_deviation(statistics, given.second);
    }
    settle(memory_.coefficients()[slot], mean, rstd);
    if (place.leads) record_statistics(statistics, place.domain, mean, rstd);
  }

  NORMSHIFT_DEVICE unit_coefficients read_settled() const { return read_own_coefficients<real>(tile_); }

  /// In place of `settle_column` and `read_settled`, when the tile has one domain.
  NORMSHIFT_DEVICE unit_coefficients settle_own_columns(const partial& total) const {
    const domain_statistics& statistics = parameters_.statistics;
    const real rstd = inverse_deviation(statistics, total);
    if (tile_.thread_leads()) {
      record_moments(statistics, tile_.first_domain, total, memory_.pairs()[0]);
      record_statistics(statistics, tile_.first_domain, total.mean, rstd);
    }
    unit_coefficients coefficients = read_own_coefficients<real>(tile_);
    unrolled<columns>([&](int i) { settle(coefficients[i], total.mean, rstd); });
    return coefficients;
  }

  template <class Feed>
  NORMSHIFT_DEVICE void apply(Feed& feed, const unit_coefficients& coefficients) const {
    feed.walk_up([&](const auto& step) {
      const bool extras = !step.is_plain();
      auto values = step.load(x_operand);
      const auto add_residual = [&] {
        const auto residual = step.load(residual_operand);
        unrolled<elements>([&](int i) { values[i] += residual[i]; });
      };
      unrolled<elements>([&](int i) {
        const column_coefficients<real>& column = coefficients[i % columns];
        values[i] = (values[i] - column.centre) * column.scale + column.shift;
      });
      if (extras && parameters_.residual_mode == residual_mode::before_activation) add_residual();
      if (extras && std::is_same_v<Activation, relu> && parameters_.relu_mask != nullptr) {
        uint32_t positive = 0;
        unrolled<elements>([&](int i) { positive |= values[i] > 0 ? 1U << i : 0U; });
        step.store_mask(positive);
      }
      unrolled<elements>([&](int i) { values[i] = static_cast<real>(activation_.value(values[i])); });
      if (extras && parameters_.residual_mode == residual_mode::after_activation) add_residual();
      if (step.has(result_operand)) step.store(result_operand, values);
    });
  }

private:
  NORMSHIFT_DEVICE static void settle(column_coefficients<real>& column, real mean, real rstd) {
    column.centre += mean;
    column.scale *= rstd;
  }

  const tile<Walker>& tile_;
  const norm_parameters& parameters_;
  tile_memory<real, partial> memory_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
