// The maths of forward: z = (x - mean) * rstd * gamma + beta, with the stages before and after it.
#pragma once

#include "../../reduce/moment_accumulators.cuh"
#include "../../stage_chain.cuh"
#include "../../statistics.cuh"
#include "../tile_memory.cuh"
#include "chunks.cuh"
#include "column_gradients.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Walker, class Own>
class forward_pass {
public:
  using element = typename Walker::element;
  using real = statistic_t<element>;
  using partial = moments<real>;
  static constexpr bool backward = false;
  static constexpr int columns = Walker::columns;
  static constexpr int elements = Walker::elements;
  using accumulator = std::conditional_t<columns == elements, column_moments<real, columns>,
                                         pack_moments<real, elements, Walker::kind == walker_kind::strided>>;
  using thread_coefficients = registers<column_coefficients<real>, columns>;

  NORMSHIFT_DEVICE forward_pass(const norm_parameters& parameters, const block_tile<Walker>& tile, const Own& own)
      : tile_(tile), sources_(parameters.sources), constants_(parameters.constants), saved_(parameters.saved),
        statistics_(parameters.statistics), conversion_(parameters.conversion), columns_(parameters, tile),
        memory_{tile.shared}, own_(own) {}

  NORMSHIFT_DEVICE void prepare_column(int column, const column_inputs<Walker>& inputs) const {
    const int result = memory_.padded(inputs.place.domain);
    memory_.coefficients()[memory_.padded(column)] = inputs.channel.coefficients(sources_, tile_.features, result);
    if (!inputs.place.first_in_tile) return;
    if (tile_.has(feature::own_totals)) {
      memory_.given()[inputs.place.domain] = inputs.given;
      return;
    }
    const auto [mean, spread] = inputs.given;
    const real rstd =
        tile_.has(feature::given_rstd) ? spread : inverse_root(spread + value_of<real>(constants_.epsilon));
    memory_.results()[result] = {mean, rstd};
    if (inputs.place.first_in_grid) save(inputs.place.statistic, mean, rstd);
  }

  /// The first walk: a partial for each of the thread's columns.
  template <class Storage>
  NORMSHIFT_DEVICE accumulator reduce(Storage& storage) const {
    thread_coefficients coefficients; // NOLINT(misc-const-correctness): some builds set it.
    if constexpr (Storage::sums) coefficients = memory_.coefficients_of(tile_.own_place());
    const auto add = [&](accumulator& gathered, const auto& step) {
      auto values = step.load(x_operand);
      if constexpr (Storage::sums) {
        if (tile_.has(feature::adds)) values = make_sum(values, step, coefficients);
      }
      gathered.add(values, shrink(), step);
    };
    return sum_in_chunks<accumulator>(tile_.shared, storage, add, [&](const accumulator& a, const accumulator& b) {
      return a.merged_with(b, shrink(), restore());
    });
  }

  /// An addend only moves the mean of its column.
  NORMSHIFT_DEVICE auto column_partials(const accumulator& gathered) const {
    registers<partial, columns> own;
    unrolled<columns>([&](int i) { own[i] = gathered.column(i, shrink()); });
    if (tile_.has(feature::matrices) && !tile_.has(feature::summed) && own[0].count > 0) {
      const thread_coefficients coefficients = memory_.coefficients_of(tile_.own_place());
      unrolled<columns>([&](int i) { add_product(own[i].mean, -coefficients[i].centre, shrink()); });
    }
    return own;
  }

  // Forward sums its columns only in the second walk.
  NORMSHIFT_DEVICE void keep_column_sums(const accumulator& /*gathered*/) const {}
  NORMSHIFT_DEVICE void reduce_column_sums() const {}

  /// From a domain's total to its mean and rstd.
  NORMSHIFT_DEVICE void finalize(int domain, const partial& total) const {
    memory_.results()[memory_.padded(domain)] = mean_and_rstd<element>(total, constants_, tile_.features);
    memory_.totals()[domain] = total;
  }

  /// The saved and the running statistics.
  NORMSHIFT_DEVICE void write_small_outputs() const {
    if (tile_.role.rank != 0) return;
    tile_.for_each(tile_.domains, [&](int domain) {
      const auto [mean, rstd] = memory_.results()[memory_.padded(domain)];
      const domain_statistics& statistics = rarely_read(statistics_);
      save(tile_.first_domain + domain, mean, rstd);
      if (tile_.has(feature::writes_totals))
        record_moments(statistics, tile_.first_domain + domain, memory_.totals()[domain], memory_.given()[domain],
                       restore());
    });
  }

  template <class Storage>
  NORMSHIFT_DEVICE void apply(Storage& storage) const {
    thread_coefficients coefficients = memory_.coefficients_of(tile_.own_place());
    unrolled<columns>([&](int i) {
      const auto [mean, rstd] = memory_.results()[coefficients[i].result];
      coefficients[i].centre = tile_.has(feature::summed) ? mean : coefficients[i].centre + mean;
      coefficients[i].scale *= rstd;
    });
    result_writer<element, Storage::possible> result(conversion_, tile_.features);
    constexpr bool sums_y = (Storage::possible & set_of<stages::plane_mean>) != 0;
    [[maybe_unused]]
    typename column_gradients<Walker>::result_sums sums; // NOLINT(misc-const-correctness): some builds add to it.
    storage.second_walk([&](const auto& step) {
      auto values = step.load(x_operand);
      if constexpr (Storage::sums) {
        if (tile_.has(feature::adds) && !tile_.has(feature::reduces))
          values = make_sum(values, step, memory_.coefficients_of(tile_.own_place()));
      }
      unrolled<elements>([&](int i) {
        const column_coefficients<real>& column = coefficients[i % columns];
        values[i] = multiply_add(values[i] - column.centre, column.scale, column.shift);
      });
      values = chain(step).after_statistics(values);
      if (tile_.features.has(result_operand)) result.write(step, values);
      if constexpr (sums_y) {
        if (tile_.has(feature::sums_dx)) columns_.add(step, values, sums);
      }
    });
    result.finish();
    if constexpr (sums_y) {
      if (tile_.has(feature::sums_dx)) columns_.write_result_sums(sums, /*as_means=*/true);
    }
  }

private:
  template <class Step>
  NORMSHIFT_DEVICE stage_chain<Step, Own, false> chain(const Step& step) const {
    return {step, own_};
  }

  /// What the statistics are those of, as it is stored. Without the mean, `centre` is minus the addend.
  template <class Step>
  NORMSHIFT_DEVICE pack_values<element> make_sum(pack_values<element> x, const Step& step,
                                                 const thread_coefficients& coefficients) const {
    x = chain(step).before_statistics(x);
    unrolled<elements>([&](int i) { x[i] -= coefficients[i % columns].centre; });
    return step.keep_sum(x);
  }

  NORMSHIFT_DEVICE real shrink() const { return moment_unit<element>(tile_.features).shrink; }
  NORMSHIFT_DEVICE real restore() const { return moment_unit<element>(tile_.features).restore; }

  NORMSHIFT_DEVICE void save(int64_t statistic, real mean, real rstd) const {
    write_if_wanted(saved_.mean, statistic, mean);
    write_if_wanted(saved_.rstd, statistic, rstd);
  }

  const block_tile<Walker>& tile_;
  const column_sources& sources_;
  const domain_constants& constants_;
  const saved_statistics& saved_;
  const domain_statistics& statistics_;
  const conversion_parameters& conversion_;
  column_gradients<Walker> columns_;
  tile_memory<Walker, partial> memory_;
  const Own& own_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
