#include "norm_reference.hpp"

#include "reference_activations.hpp"

#include <algorithm>
#include <numeric>

namespace support {
namespace {

using sums = std::vector<long double>;

struct element_index {
  std::size_t element, channel, plane, domain; // `plane` indexes [N, C].
};

template <class Visit>
void for_each_element(const norm_case& test, Visit visit) {
  const auto channels = static_cast<std::size_t>(test.channels());
  const auto plane_size = static_cast<std::size_t>(test.plane());
  const std::size_t width = channels / static_cast<std::size_t>(test.groups);
  const auto samples = static_cast<std::size_t>(test.samples());
  for (std::size_t plane = 0; plane < samples * channels; ++plane) {
    const std::size_t frames = samples / static_cast<std::size_t>(test.sizes[0]);
    const std::size_t sample = plane / channels;
    const std::size_t channel = plane % channels;
    const std::size_t first = ((sample / frames * channels + channel) * frames + sample % frames) * plane_size;
    const std::size_t domain = test.kind == norm_kind::batch ? channel : plane / width;
    for (std::size_t i = 0; i < plane_size; ++i) visit(element_index{first + i, channel, plane, domain});
  }
}

double at(const values& optional, std::size_t index, double otherwise = 0) {
  return optional.empty() ? otherwise : optional[index];
}

double domain_size(const norm_case& test) {
  return test.domains() == 0 ? 0 : static_cast<double>(product(test.sizes)) / static_cast<double>(test.domains());
}

double divisor_of(ns::variance_kind kind, double count) {
  return std::max(1.0, kind == ns::variance_kind::unbiased ? count - 1 : count);
}

/// A sum of the call's own, which is worked out in the type of the statistics and stored as an element.
double rounded_sum(dtype element, std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum = round_to(statistic_of(element), sum + term);
  return round_to(element, sum);
}

double input_of(const norm_inputs& inputs, const forward_results& forward, const element_index& i) {
  return at(forward.sum, i.element, inputs.x[i.element] + at(inputs.bias, i.plane));
}
double gain_of(const norm_inputs& inputs, const element_index& i) {
  return at(inputs.gamma, i.channel, 1) * (1 + at(inputs.scale, i.plane));
}

double map_gain_of(const norm_case& test, const norm_inputs& inputs, const element_index& i) {
  return test.scale_map ? inputs.scale_map[i.element] + (test.scale_map_plus_one ? 1 : 0) : 1;
}

void find_statistics(const norm_case& test, const norm_inputs& inputs, forward_results& results) {
  const auto domains = static_cast<std::size_t>(test.domains());
  const double count = domain_size(test);
  sums mean(domains);
  sums m2(domains);
  for_each_element(
      test, [&](const element_index& i) { mean[i.domain] += test.subtract_mean ? input_of(inputs, results, i) : 0; });
  for (long double& sum : mean) sum /= std::max(count, 1.0);
  for_each_element(test, [&](const element_index& i) {
    const long double deviation = input_of(inputs, results, i) - mean[i.domain];
    m2[i.domain] += deviation * deviation;
  });

  results.mean = results.rstd = results.running_mean = results.running_var = expected(domains);
  const double fresh = test.mode == statistics_mode::running || count == 0 ? 0 : test.momentum;
  const ns::variance_kind running_kind = test.kind == norm_kind::batch ? test.running_variance : test.variance;
  results.is_too_short.resize(domains);
  if (test.mode == statistics_mode::none) {
    results.rstd = expected().joined_with(values(domains, 1));
    return;
  }
  double squared_conditions = 0;
  for (std::size_t d = 0; d < domains; ++d) {
    const auto batch_mean = static_cast<double>(mean[d]);
    const double squares = count == 1 && test.variance == ns::variance_kind::unbiased ? 0 : static_cast<double>(m2[d]);
    const double spread = std::sqrt(squares / std::max(count, 1.0));
    results.running_mean.add(d, (1 - fresh) * at(inputs.running_mean, d));
    results.running_mean.add(d, fresh * batch_mean, fresh * std::hypot(batch_mean, spread));
    results.running_var.add(d, (1 - fresh) * at(inputs.running_var, d) +
                                   fresh * squares / divisor_of(running_kind, count));

    const bool own = test.mode == statistics_mode::batch;
    const double used_mean = own ? batch_mean : results.running_mean[d];
    const double divisor = divisor_of(test.variance, count);
    const bool by_length = test.epsilon_mode == ns::epsilon_mode::least_length;
    const double rstd = by_length ? std::sqrt(divisor) / std::max(std::sqrt(squares), test.epsilon)
                                  : 1 / std::sqrt((own ? squares / divisor : results.running_var[d]) + test.epsilon);
    results.is_too_short[d] = by_length && std::sqrt(squares) < test.epsilon;
    results.mean.add(d, used_mean, std::hypot(used_mean, spread));
    results.rstd.add(d, rstd);
    if (std::isfinite(rstd)) squared_conditions += std::pow(1 + std::fabs(used_mean) * rstd, 2);
  }
  results.condition = std::max(1.0, std::sqrt(squared_conditions / std::max(1.0, static_cast<double>(domains))));
}

} // namespace

std::vector<int64_t> stretch_of(const shape& sizes, std::size_t axis, int64_t first, int64_t length) {
  const int64_t inner = product(shape(sizes.begin() + static_cast<std::ptrdiff_t>(axis) + 1, sizes.end()));
  std::vector<int64_t> found;
  for (int64_t element = 0, count = product(sizes); element < count; ++element) {
    const int64_t index = element / inner % sizes[axis];
    if (index >= first && index < first + length) found.push_back(element);
  }
  return found;
}

std::vector<int64_t> padding_sources(const norm_case& test, ns::padding_mode mode) {
  std::vector<int64_t> sources(static_cast<std::size_t>(test.sizes[0] * test.channels()));
  std::iota(sources.begin(), sources.end(), 0);
  for (std::size_t axis = 2; axis < test.sizes.size(); ++axis) {
    const int64_t cached = axis == 2 ? test.cached_frames : 0;
    const int64_t size = test.sizes[axis] + cached;
    std::vector<int64_t> longer;
    for (const int64_t outer : sources) {
      for (int64_t i = cached - test.padding.before[axis - 2]; i < size + test.padding.after[axis - 2]; ++i) {
        int64_t source = i;
        if (mode == ns::padding_mode::replicate) source = std::clamp<int64_t>(i, 0, size - 1);
        if (mode == ns::padding_mode::reflect) source = i < size ? std::abs(i) : 2 * (size - 1) - i;
        const int64_t first = source < cached ? test.sizes[0] * test.channels() * test.sizes[2] + outer * cached
                                              : outer * test.sizes[axis] - cached;
        longer.push_back(outer < 0 || source < 0 || source >= size ? -1 : first + source);
      }
    }
    sources = std::move(longer);
  }
  return sources;
}

std::vector<int64_t> next_cache_sources(const norm_case& test) {
  if (test.next_frames == 0) return {};
  norm_case in_time = test;
  in_time.padding = {{test.padding.before[0]}};
  const shape sizes = in_time.padded_sizes();
  const std::vector<int64_t> all = padding_sources(in_time, test.padding.mode);
  std::vector<int64_t> last = stretch_of(sizes, 2, sizes[2] - test.next_frames, test.next_frames);
  for (int64_t& element : last) element = all[static_cast<std::size_t>(element)];
  return last;
}

forward_results reference_forward(const norm_case& test, const norm_inputs& inputs) {
  forward_results results;
  if (test.is_summed()) {
    results.sum = inputs.x;
    for_each_element(test, [&](const element_index& i) {
      results.sum[i.element] =
          rounded_sum(test.element, {inputs.x[i.element], at(inputs.skip, i.element), at(inputs.bias, i.plane)});
    });
  }
  find_statistics(test, inputs, results);
  results.y = expected(inputs.x.size());
  results.plane_mean = expected(static_cast<std::size_t>(test.samples() * test.channels()));
  const auto plane = static_cast<double>(test.plane());
  results.z = results.z_sensitivity = values(inputs.x.size());
  for_each_element(test, [&](const element_index& i) {
    const double map_gain = map_gain_of(test, inputs, i);
    const double slope = results.rstd[i.domain] * gain_of(inputs, i) * map_gain;
    const double scaled = (input_of(inputs, results, i) - results.mean[i.domain]) * slope;
    const double offset =
        (at(inputs.beta, i.channel) * (1 + at(inputs.scale, i.plane)) + at(inputs.shift, i.plane)) * map_gain +
        at(inputs.shift_map, i.element);
    const double residual = at(inputs.residual, i.element);
    const double z = scaled + offset + (test.residual_mode == ns::residual_mode::before_activation ? residual : 0);
    const double y = reference_activation(test.activation, z).value +
                     (test.residual_mode == ns::residual_mode::after_activation ? residual : 0);
    const double magnitude =
        std::fabs(gain_of(inputs, i) * map_gain) + std::fabs(scaled) + std::fabs(offset) + std::fabs(residual);
    results.z[i.element] = z;
    results.z_sensitivity[i.element] =
        magnitude + std::fabs(slope) * (std::fabs(results.mean[i.domain]) + std::fabs(at(inputs.bias, i.plane)));
    results.y.add(i.element, y, magnitude);
    results.plane_mean.add(i.plane, y / plane, magnitude / std::sqrt(plane));
  });
  return results;
}

backward_results reference_backward(const norm_case& test, const norm_inputs& inputs, const forward_results& forward) {
  const auto channels = static_cast<std::size_t>(test.channels());
  backward_results results;
  results.dx = results.dresidual = results.dscale_map = results.dshift_map = expected(inputs.x.size());
  results.dgamma = results.dbeta = expected(channels);
  results.dbias = results.dscale = results.dshift = expected(static_cast<std::size_t>(test.samples()) * channels);
  for (std::size_t c = 0; c < channels && test.accumulate; ++c) {
    results.dgamma.add(c, inputs.dgamma[c]);
    results.dbeta.add(c, inputs.dbeta[c]);
  }

  const auto normalised = [&](const element_index& i) {
    return (input_of(inputs, forward, i) - forward.mean[i.domain]) * forward.rstd[i.domain];
  };
  const auto dy_of = [&](const element_index& i) {
    return rounded_sum(test.element, {inputs.dy[i.element], at(inputs.dy2, i.element)});
  };
  values dz(inputs.x.size());
  sums plain(static_cast<std::size_t>(test.domains()));
  sums weighted = plain;
  for_each_element(test, [&](const element_index& i) {
    const double dy = dy_of(i);
    const double outer = dy * reference_activation(test.activation, forward.z[i.element]).derivative;
    const double gradient = dz[i.element] = outer * map_gain_of(test, inputs, i);
    const double modulated = (1 + at(inputs.scale, i.plane)) * test.gradient_scale;
    const double affine = normalised(i) * at(inputs.gamma, i.channel, 1) + at(inputs.beta, i.channel);
    const double outer_magnitude = std::max(std::fabs(dy), std::fabs(outer));
    const double magnitude = outer_magnitude * std::fabs(map_gain_of(test, inputs, i));
    const double mapped = affine * (1 + at(inputs.scale, i.plane)) + at(inputs.shift, i.plane);
    results.dresidual.add(i.element, test.residual_mode == ns::residual_mode::after_activation ? dy : outer,
                          outer_magnitude);
    results.dshift_map.add(i.element, outer, outer_magnitude);
    results.dscale_map.add(i.element, outer * mapped, outer_magnitude * std::hypot(mapped, 1.0));
    results.dshift.add(i.plane, gradient, magnitude);
    results.dscale.add(i.plane, gradient * affine, magnitude * std::hypot(affine, 1.0));
    results.dbeta.add(i.channel, gradient * modulated, magnitude * modulated);
    results.dgamma.add(i.channel, gradient * modulated * normalised(i), magnitude * modulated);
    if (test.subtract_mean) plain[i.domain] += gradient * gain_of(inputs, i);
    const bool has_variance = domain_size(test) > 1 || test.variance == ns::variance_kind::population;
    if (has_variance && !forward.is_too_short[i.domain])
      weighted[i.domain] += gradient * gain_of(inputs, i) * normalised(i);
  });

  const double count = domain_size(test);
  for_each_element(test, [&](const element_index& i) {
    const double direct = dz[i.element] * gain_of(inputs, i);
    double through_statistics = 0;
    if (test.mode == statistics_mode::batch) {
      through_statistics = static_cast<double>(plain[i.domain] / count +
                                               normalised(i) * weighted[i.domain] / divisor_of(test.variance, count));
    }
    const double rstd = forward.rstd[i.domain];
    const double magnitude =
        rstd * std::hypot(std::max(std::fabs(direct), std::fabs(dy_of(i) * gain_of(inputs, i))), through_statistics);
    const double dsum = at(inputs.dsum, i.element);
    results.dx.add(i.element, rstd * (direct - through_statistics) + dsum, std::hypot(magnitude, dsum));
    results.dbias.add(i.plane, rstd * (direct - through_statistics) + dsum, std::hypot(magnitude, dsum));
  });
  return results;
}

} // namespace support
