#include "shift_trial.hpp"

#include "accuracy.hpp"
#include "chooser.hpp"
#include "reference_activations.hpp"

namespace support {

using harness::pattern_kind;

shift_case random_shift_case(std::uint64_t seed, int64_t max_elements) {
  chooser choose(seed);
  shift_case test;
  test.seed = seed;
  test.element = choose.among({dtype::f16, dtype::bf16, dtype::f32, dtype::f64});
  if (choose.one_in(3)) test.activation = static_cast<activation>(choose.between(1, 9));

  const int axes = choose.among({1, 2, 2, 2, 3});
  test.sizes = {choose.up_to(5), choose.one_in(4) ? choose.up_to(100) : 8 * choose.up_to(20)};
  int64_t room = std::max<int64_t>(1, max_elements / product(test.sizes));
  for (int axis = 0; axis < axes; ++axis) {
    test.sizes.push_back(axis + 1 == axes ? choose.between(1, room) : choose.up_to(room));
    room /= test.sizes.back();
  }
  if (choose.one_in(60)) test.sizes[static_cast<std::size_t>(choose.between(0, axes + 1))] = 0;

  const auto family = static_cast<int>(choose.between(0, 6));
  test.x = choose.placement_for(test.sizes, family);
  test.y = choose.placement_for(test.sizes, family);
  if (axes == 3 && family == 2) test.x = test.y = place_in_order(test.sizes, {4, 3, 1, 2, 0}); // Frames of a video.
  test.pattern = {static_cast<pattern_kind>(choose.between(0, 5)), choose.up_to(9),
                  choose.among<int64_t>({1, 1, 1, 2, 3, 40}), static_cast<int>(choose.between(0, axes - 1))};
  if (test.activation != activation::identity && choose.one_in(2))
    test.norm_groups =
        choose.among<int64_t>({0, 0, 1, test.sizes[1] % 4 == 0 ? 4 : 1, std::max<int64_t>(1, test.sizes[1])});
  return test;
}

shift_trial::shift_trial(shift_case test, cudaStream_t stream)
    : x(test.element, test.sizes, test.x, role::input), y(test.element, test.sizes, test.y, role::output),
      dy(test.element, test.sizes, test.y, role::input), dx(test.element, test.sizes, test.x, role::output),
      test_(std::move(test)), stream_(stream) {
  chooser choose(test_.seed);
  if (test_.pattern.kind == pattern_kind::table) {
    table_.resize(static_cast<std::size_t>(test_.sizes[1]) * (test_.sizes.size() - 2));
    for (std::int32_t& offset : table_) {
      offset = choose.one_in(30) ? choose.among({INT32_MIN, -9, 300, INT32_MAX})
                                 : static_cast<std::int32_t>(choose.between(-2, 2));
    }
    const std::size_t bytes = table_.size() * sizeof(std::int32_t);
    device_table_ = harness::allocate(std::max<std::size_t>(bytes, 4));
    harness::copy_to_device(device_table_.get(), table_.data(), bytes);
    test_.pattern.table = reinterpret_cast<const std::int32_t*>(device_table_.get());
  }
  for (std::size_t i = 0; test_.norm_groups && i < norm_.size(); ++i) {
    const int64_t count = i < 2 && test_.norm_groups != 0 ? test_.sizes[0] * *test_.norm_groups : test_.sizes[1];
    values content = choose.normals(count);
    for (double& value : content) value = i == 1 ? 0.5 + std::fabs(value) : value;
    norm_.at(i) = {i < 2 ? statistic_of(test_.element) : test_.element, {count}, {}, role::input};
    norm_values_.at(i) = norm_.at(i).write(content);
  }
  const values first = choose.normals(product(test_.sizes));
  load(first, choose.normals(product(test_.sizes)));
}

void shift_trial::load(const values& new_x, const values& new_dy) {
  x_values_ = x.write(new_x);
  dy_values_ = dy.write(new_dy);
  y.clear();
  dx.clear();
}

harness::shift_call shift_trial::forward_call() const {
  harness::shift_call call = {test_.element, test_.activation,
                              test_.pattern, ns::shift_forward_args<void>{x.const_view(), y.view()},
                              stream_,       test_.compiling};
  if (!test_.norm_groups) return call;
  ns::known_norm<void> norm = {norm_[0].data(), nullptr, norm_[2].data(), norm_[3].data(), *test_.norm_groups};
  (test_.seed % 2 == 0 ? norm.variance : norm.rstd) = norm_[1].data();
  call.norm = norm;
  return call;
}

double shift_trial::normalised(double value, int64_t plane) const {
  if (!test_.norm_groups) return value;
  const int64_t channels = test_.sizes[1];
  const auto channel = static_cast<std::size_t>(plane % channels);
  const auto domain =
      test_.norm_groups == 0 ? channel : static_cast<std::size_t>(plane / (channels / *test_.norm_groups));
  const auto& [mean, spread, gamma, beta] = norm_values_;
  const double rstd = test_.seed % 2 == 0 ? 1 / std::sqrt(spread[domain] + 1e-5) : spread[domain];
  return (value - mean[domain]) * rstd * gamma[channel] + beta[channel];
}

harness::shift_call shift_trial::backward_call() const {
  ns::shift_backward_args<void> args{dy.const_view(), dx.view()};
  if (test_.activation != activation::identity) args.x = x.const_view();
  return {test_.element, test_.activation, test_.pattern, args, stream_, test_.compiling};
}

ns::status shift_trial::launch() const {
  const ns::status result = invoke(forward_call());
  return result.ok() ? invoke(backward_call()) : result;
}

spatial_offset shift_trial::offset_of(int64_t channel) const {
  const auto [kind, size, dilation, axis, table] = test_.pattern;
  const int64_t channels = test_.sizes[1];
  const std::size_t axes = test_.sizes.size() - 2;
  spatial_offset offset = {};
  const auto in_plane = [&](int64_t down, int64_t right) {
    if (axes > 1) offset.at(axes - 2) = down;
    offset.at(axes - 1) = right;
  };
  const int64_t fold = channels / size;
  if (kind == pattern_kind::shiftnet && channel < channels - channels % (size * size)) {
    in_plane(dilation * (channel / size % size - size / 2), dilation * (channel % size - size / 2));
  }
  if (kind == pattern_kind::temporal && channel < 2 * fold) offset[0] = channel < fold ? 1 : -1;
  if (kind == pattern_kind::axial) {
    offset.at(static_cast<std::size_t>(axis)) = -dilation * (channel / ((channels + size - 1) / size) - size / 2);
  }
  if (kind == pattern_kind::four_way && channel < 4 * fold) {
    const int64_t sign = channel / fold % 2 == 0 ? 1 : -1;
    in_plane(channel < 2 * fold ? 0 : sign, channel < 2 * fold ? sign : 0);
  }
  for (std::size_t i = 0; i < axes; ++i) {
    if (kind == pattern_kind::table) offset.at(i) = table_[static_cast<std::size_t>(channel) * axes + i];
    if (kind == pattern_kind::custom) offset.at(i) = channel % 7 - 3 + static_cast<int64_t>(i);
  }
  return offset;
}

std::string shift_trial::verify() const {
  harness::synchronize(stream_);
  shape sizes = test_.sizes;
  sizes.resize(5, 1);
  const int64_t plane = sizes[2] * sizes[3] * sizes[4];
  expected exact_y(x_values_.size());
  expected exact_dx(x_values_.size());
  for (int64_t start = 0; start < product(sizes); start += plane) {
    const spatial_offset offset = offset_of(start / plane % sizes[1]);
    for (int64_t i = 0; i < plane; ++i) {
      const int64_t d = i / (sizes[3] * sizes[4]) + offset[0];
      const int64_t h = i / sizes[4] % sizes[3] + offset[1];
      const int64_t w = i % sizes[4] + offset[2];
      if (d < 0 || d >= sizes[2] || h < 0 || h >= sizes[3] || w < 0 || w >= sizes[4]) continue;
      const auto from = static_cast<std::size_t>(start + (d * sizes[3] + h) * sizes[4] + w);
      const auto to = static_cast<std::size_t>(start + i);
      const double z = normalised(x_values_[from], start / plane);
      exact_y.add(to, reference_activation(test_.activation, z).value, std::hypot(z, test_.norm_groups ? 1 : 0));
      exact_dx.add(from, dy_values_[to] * reference_activation(test_.activation, x_values_[from]).derivative,
                   dy_values_[to]);
    }
  }
  const auto allowed = [&](bool backward) {
    const bool exact = test_.activation == activation::identity;
    return tolerance{exact ? 0 : contract_error(test_.element, backward, 1), product(sizes) < 256};
  };
  return compare("y", y, exact_y, allowed(false)) + compare("dx", dx, exact_dx, allowed(true));
}

std::string check(const shift_case& test, cudaStream_t stream) {
  const shift_trial trial(test, stream);
  const ns::status result = trial.launch();
  const std::string faults = result.ok() ? trial.verify() : result.message();
  if (faults.empty()) return {};
  return faults + "\nshift " + std::string(name_of(test.element)) + ' ' + to_text(test.sizes) +
         " x.strides=" + to_text(test.x.strides) +
         " pattern=" + to_text({static_cast<int64_t>(test.pattern.kind), test.pattern.size, test.pattern.dilation}) +
         " seed=" + std::to_string(test.seed);
}

} // namespace support
