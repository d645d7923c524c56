// The maths of forward: y = act((x - mean) * rstd * gamma + beta).
#pragma once

#include "../../activations.cuh"
#include "long_sums.cuh"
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

  NORMSHIFT_DEVICE void prepare_column(int column, const column_inputs<Walker>& inputs) const {
    const int result = memory_.padded(inputs.place.domain);
    memory_.coefficients()[memory_.padded(column)] = inputs.channel.coefficients(parameters_, result);
    if (!inputs.place.opens) return;
    if (tile_.stages.own_totals) {
      memory_.given()[inputs.place.domain] = inputs.given;
      return;
    }
    const auto [mean, spread] = inputs.given;
    const real rstd =
        tile_.stages.given_rstd ? spread : inverse_root(spread + value_of<real>(parameters_.constants.epsilon));
    memory_.results()[result] = {mean, rstd};
    if (inputs.place.leads) save(inputs.place.statistic, mean, rstd);
  }

  /// Walks down the thread's rows, for a partial of each of its columns.
  template <class Feed>
  NORMSHIFT_DEVICE accumulator reduce(Feed& feed) const {
    return sum_in_stretches<accumulator>(parameters_.shared, feed, [&](accumulator& gathered, const auto& step) {
      gathered.add(step.load(x_operand), shrink(), step);
    });
  }

  /// A bias only moves the mean of its column.
  NORMSHIFT_DEVICE auto column_partials(const accumulator& gathered) const {
    registers<partial, columns> own;
    unrolled<columns>([&](int i) { own[i] = gathered.column(i); });
    if (tile_.stages.modulated && own[0].count > 0) {
      const unit_coefficients coefficients = memory_.coefficients_of(tile_.own_unit());
      unrolled<columns>([&](int i) { own[i].mean -= coefficients[i].centre * shrink(); });
    }
    return own;
  }

  NORMSHIFT_DEVICE real_pair<real> result_of(int /*domain*/, const partial& total) const {
    const domain_constants& constants = parameters_.constants;
    const real epsilon = value_of<real>(constants.epsilon) * shrink() * shrink();
    const real variance = total.m2 * value_of<real>(constants.variance_weight) + epsilon;
    return {total.mean * restore(), checked_inverse_root(variance) * shrink()};
  }

  NORMSHIFT_DEVICE void record(int domain) const {
    const auto [mean, rstd] = memory_.results()[memory_.padded(domain)];
    const domain_statistics& statistics = rarely_read(parameters_.statistics);
    save(tile_.first_domain + domain, mean, rstd);
    if (tile_.stages.records_totals)
      record_moments(statistics, tile_.first_domain + domain, memory_.totals()[domain], memory_.given()[domain],
                     restore());
  }

  template <class Feed>
  NORMSHIFT_DEVICE void apply(Feed& feed) const {
    unit_coefficients coefficients = memory_.coefficients_of(tile_.own_unit());
    unrolled<columns>([&](int i) {
      const auto [mean, rstd] = memory_.results()[coefficients[i].result];
      coefficients[i].centre += mean;
      coefficients[i].scale *= rstd;
    });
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
  /// The moments are those of x times this power of two, which is exact, and keeps sums and squares from overflowing.
  /// It costs next to nothing: a subtraction becomes a multiply-add. Those of a `__half` are small enough as they are.
  NORMSHIFT_DEVICE real shrink() const {
    if constexpr (std::is_same_v<element, __half>) return 1;
    return tile_.stages.shrinks_far ? real{0x1p-20} : real{0x1p-3};
  }
  NORMSHIFT_DEVICE real restore() const {
    if constexpr (std::is_same_v<element, __half>) return 1;
    return tile_.stages.shrinks_far ? real{0x1p20} : real{0x1p3};
  }

  NORMSHIFT_DEVICE void save(int64_t statistic, real mean, real rstd) const {
    write_if_wanted(parameters_.saved_mean, statistic, mean);
    write_if_wanted(parameters_.saved_rstd, statistic, rstd);
  }

  const tile<Walker>& tile_;
  const norm_parameters& parameters_;
  tile_memory<Walker, partial> memory_;
  const Activation& activation_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
