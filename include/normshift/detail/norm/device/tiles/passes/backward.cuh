// The maths of backward. With dz what the stages make of dy, and M elements in a domain:
//
//   for each column   A = sum dz             B = sum dz * (x - mean)
//   for each domain   P = sum scale * A      Q = sum scale * B             (scale = gamma * rstd)
//   dx = scale * dz - rstd^2 Q / M * (x - mean) - P / M
#pragma once

#include "../../stage_chain.cuh"
#include "../../statistics.cuh"
#include "chunks.cuh"
#include "column_gradients.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Own>
class backward_pass {
public:
  using element = typename Walker::element;
  using real = statistic_t<element>;
  using partial = gradient_sums<real>;
  static constexpr bool backward = true;
  static constexpr int columns = Walker::columns;
  static constexpr int elements = Walker::elements;
  using thread_coefficients = registers<column_coefficients<real>, columns>;
  using accumulator = registers<column_sums<real>, columns>;

  NORMSHIFT_DEVICE backward_pass(const norm_parameters& parameters, const block_tile<Walker>& tile, const Own& own)
      : tile_(tile), sources_(parameters.sources), constants_(parameters.constants), statistics_(parameters.statistics),
        gradients_(parameters.gradients), columns_(parameters, tile), memory_{tile.shared}, own_(own) {}

  NORMSHIFT_DEVICE void prepare_column(int column, const column_inputs<Walker>& inputs) const {
    const auto [mean, rstd] = inputs.given;
    const channel_values<element>& channel = inputs.channel;
    column_coefficients<real> coefficients =
        channel.coefficients(sources_, tile_.features, memory_.padded(inputs.place.domain));
    coefficients.centre += mean;
    coefficients.scale *= rstd;
    const real_pair<real> given = {rstd, tile_.has(feature::batch_norm) ? coefficients.scale : 1};

    bool lone = tile_.has(feature::lone_elements);
    if (!tile_.has(feature::own_totals)) {
      const real count = given_count(inputs.place.statistic);
      lone = count == 1;
      if (inputs.place.first_in_tile)
        memory_.results()[coefficients.result] =
            count <= 1 ? real_pair<real>{}
                       : correction_for(given, given_total(inputs.place.statistic), reciprocal(count),
                                        variance_weight(count, statistics_.variance));
    }
    // A lone element is its own mean. Its terms would cancel only up to rounding.
    if (lone) coefficients.scale = 0;

    memory_.coefficients()[memory_.padded(column)] = coefficients;
    if (inputs.place.first_in_tile && tile_.has(feature::block_reduces | feature::finalizes))
      memory_.given()[inputs.place.domain] = given;
    if (tile_.has(feature::sums_columns))
      memory_.factors()[column] = {rstd, channel.terms(tile_.features).gain, channel.gamma(sources_, tile_.features),
                                   channel.beta(tile_.features)};
  }

  /// The first walk: a partial for each of the thread's columns.
  template <class Storage>
  NORMSHIFT_DEVICE accumulator reduce(Storage& storage) const {
    const thread_coefficients coefficients = memory_.coefficients_of(tile_.own_place());
    const auto add = [&](accumulator& sums, const auto& step) {
      const terms term = recompute(step, chain(step, false), coefficients, tile_.has(feature::adds));
      unrolled<columns>([&](int column) {
        sums[column].gradient.plain += sum_of_column<Walker>(column, [&](int i) { return term.dz[i]; });
        add_products(column, term, sums[column].gradient.centred);
      });
      if (!tile_.has(feature::sums_dx)) return;
      unrolled<columns>([&](int column) {
        sums[column].centred += sum_of_column<Walker>(column, [&](int i) { return term.centred[i]; });
      });
    };
    return sum_in_chunks<accumulator>(tile_.shared, storage, add,
                                      [](const accumulator& a, const accumulator& b) { return merge(a, b); });
  }

  /// A batch norm domain has one gamma, so it is weighed last, and its plain sums give dgamma and dbeta.
  NORMSHIFT_DEVICE auto column_partials(const accumulator& sums) const {
    const thread_coefficients coefficients = memory_.coefficients_of(tile_.own_place());
    registers<partial, columns> own;
    unrolled<columns>([&](int i) {
      const real weight = tile_.has(feature::batch_norm) ? 1 : coefficients[i].scale;
      own[i] = {multiply(sums[i].gradient.plain, weight), multiply(sums[i].gradient.centred, weight)};
    });
    return own;
  }

  NORMSHIFT_DEVICE void keep_column_sums(const accumulator& sums) const {
    if (tile_.has(feature::sums_columns)) columns_.store(sums);
  }

  NORMSHIFT_DEVICE void reduce_column_sums() const {
    if (tile_.has(feature::sums_columns)) columns_.reduce();
  }

  /// From a domain's total to its correction of dx.
  NORMSHIFT_DEVICE void finalize(int domain, const partial& total) const {
    if (tile_.has(feature::own_totals)) {
      memory_.results()[memory_.padded(domain)] =
          tile_.has(feature::lone_elements)
              ? real_pair<real>{}
              : correction_for(memory_.given()[domain], total, value_of<real>(constants_.mean_weight),
                               variance_weight_at(memory_.given()[domain].first, constants_, tile_.features));
    }
    memory_.totals()[domain] = total;
  }

  /// The sums of a split phase, batch norm's dgamma and dbeta, and group norm's sum of dx.
  NORMSHIFT_DEVICE void write_small_outputs() const {
    if (tile_.has(feature::writes_totals | feature::batch_norm) && tile_.role.rank == 0)
      tile_.for_each(tile_.domains, [&](int domain) { write_total(domain); });
    if (tile_.has(feature::sums_dx) && !tile_.features.uses(set_of<stages_of_x>)) columns_.write_sums_of_dx();
  }

  template <class Storage>
  NORMSHIFT_DEVICE void apply(Storage& storage) const {
    const thread_coefficients coefficients = memory_.coefficients_of(tile_.own_place());
    registers<real_pair<real>, columns> corrections;
    unrolled<columns>([&](int i) { corrections[i] = memory_.results()[coefficients[i].result]; });
    constexpr bool changes_dx = (Storage::possible & set_of<stages_of_x>) != 0;
    [[maybe_unused]]
    typename column_gradients<Walker>::result_sums sums; // NOLINT(misc-const-correctness): some builds add to it.
    storage.second_walk([&](const auto& step) {
      const auto stages = chain(step, true);
      const terms term =
          recompute(step, stages, coefficients, tile_.has(feature::adds) && !tile_.has(feature::reduces));
      values dx;
      unrolled<elements>([&](int i) {
        const real_pair<real>& correction = corrections[i % columns];
        dx[i] = multiply_add(coefficients[i % columns].scale, term.dz[i],
                             multiply_add(correction.first, term.centred[i], correction.second));
      });
      if constexpr (changes_dx) {
        dx = stages.gradient_of_x(dx);
        if (sums_changed_dx()) columns_.add(step, dx, sums);
      }
      // An output may take the place of any input. dx depends on them all, so no store can come before a load.
      if (tile_.features.has(result_operand)) step.store(result_operand, step.narrow(dx));
      stages.write_gradients();
    });
    if constexpr (changes_dx) {
      if (sums_changed_dx()) columns_.write_result_sums(sums, /*as_means=*/false);
    }
  }

private:
  using values = registers<real, elements>;

  struct terms {
    values centred; ///< x - mean
    values dz;
  };

  NORMSHIFT_DEVICE void write_total(int domain) const {
    const partial total = memory_.totals()[domain];
    const int64_t index = tile_.first_domain + domain;
    if (tile_.has(feature::writes_totals)) write_if_wanted(rarely_read(statistics_).totals, index, total);
    if (!tile_.has(feature::batch_norm)) return;
    const channel_gradients& gradients = rarely_read(gradients_);
    const auto target = [&](void* array) {
      return gradient_target<element>(gradients, tile_.has(feature::float_parameters), array, index);
    };
    target(gradients.dgamma).write(total.centred * memory_.given()[domain].first);
    target(gradients.dbeta).write(total.plain);
  }

  /// As `sum_of_column`, for dz * (x - mean).
  NORMSHIFT_DEVICE static void add_products(int column, const terms& term, real& sum) {
    if constexpr (elements == columns) {
      add_product(sum, term.dz[column], term.centred[column]);
    } else {
      real own = term.dz[0] * term.centred[0];
      unrolled<elements - 1>([&](int i) { add_product(own, term.dz[i + 1], term.centred[i + 1]); });
      sum += own;
    }
  }

  template <class Step>
  NORMSHIFT_DEVICE stage_chain<Step, Own, true> chain(const Step& step, bool writes) const {
    return {step, own_, writes};
  }

  /// The sum of dx follows from those of the first walk, unless a stage adds to it.
  NORMSHIFT_DEVICE bool sums_changed_dx() const {
    return tile_.has(feature::sums_dx) && tile_.features.uses(set_of<stages_of_x>);
  }

  /// Both terms are 0 for elements that are not the thread's. `adds` says that the sum has yet to replace dy.
  template <class Step, class Chain>
  NORMSHIFT_DEVICE terms recompute(const Step& step, const Chain& stages, const thread_coefficients& coefficients,
                                   [[maybe_unused]] bool adds) const {
    constexpr bool sums = (Step::possible & rounded_stages<true>) != 0;
    terms term = {step.load(x_operand), step.load(dy_operand)};
    // Where the stages do no harm twice, the sum is kept behind them. There it is the gradient of a residual too.
    if constexpr (sums) {
      if (adds) term.dz = stages.whole_dy(term.dz);
      if (adds && !stages.is_repeatable()) term.dz = step.keep_sum(term.dz);
    }
    unrolled<elements>([&](int i) { term.centred[i] -= coefficients[i % columns].centre; });
    const auto z = [&] {
      return values::made_by([&](int i) {
        return multiply_add(term.centred[i], coefficients[i % columns].scale, coefficients[i % columns].shift);
      });
    };
    term.dz = stages.gradient_of_z(z, term.dz);
    if constexpr (sums) {
      if (adds && stages.is_repeatable()) term.dz = step.keep_sum(term.dz);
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
    if (statistics_.given_sums == nullptr) return 0;
    return static_cast<const moments<real>*>(statistics_.given_moments)[statistic].count;
  }

  NORMSHIFT_DEVICE partial given_total(int64_t statistic) const {
    const auto* const sums = static_cast<const partial*>(statistics_.given_sums) + statistic;
    long_total<partial> total;
    NORMSHIFT_NO_UNROLL
    for (int part = 0; part < statistics_.given_parts; ++part) {
      total.add(sums[part * statistics_.given_stride]);
    }
    return total.get();
  }

  const block_tile<Walker>& tile_;
  const column_sources& sources_;
  const domain_constants& constants_;
  const domain_statistics& statistics_;
  const channel_gradients& gradients_;
  column_gradients<Walker> columns_;
  tile_memory<Walker, partial> memory_;
  const Own& own_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
