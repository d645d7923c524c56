#include "norm_trial.hpp"

#include "reference_activations.hpp"

#include <set>

namespace support {
namespace {

constexpr int workspace_garbage = 0x7e;
constexpr double earlier_amax = 1.5;

values draw(const device_tensor& tensor, chooser& choose, const generator& make) {
  if (tensor.data() == nullptr) return {};
  const ns::tensor_desc& desc = tensor.desc();
  values content = choose.normals(product(shape(desc.sizes, desc.sizes + desc.rank)));
  for (std::size_t i = 0; i < content.size(); ++i) content[i] = make(static_cast<int64_t>(i), content[i]);
  return tensor.write(content);
}

std::vector<int64_t> part_of(const norm_case& test, bool is_second) {
  if (test.join == 0) return {};
  return stretch_of(test.sizes, 1, is_second ? test.join : 0, is_second ? test.channels() : test.join);
}

bool broadcasts_dy(const norm_case& test) {
  return std::find(test.dy.strides.begin(), test.dy.strides.end(), 0) != test.dy.strides.end();
}

std::string report(const norm_case& test, const norm_trial& trial, const ns::status& result) {
  const std::string faults = result.ok() ? trial.verify() : std::string(result.message()) + "; ";
  if (faults.empty()) return {};
  return faults + "\n" + describe(test) + "\nforward: " + trial.forward_plan.text +
         "\nbackward: " + trial.backward_plan.text;
}

} // namespace

norm_trial::norm_trial(norm_case test, cudaStream_t stream) : test_(std::move(test)), stream_(stream) {
  if (test_.parts.size() > 1) {
    test_.relu_mask = false; // Each part would need its own.
    test_.accumulate = true; // This is how the parts' shares of dgamma and dbeta add up.
    test_.float_parameters = true;
  }
  allocate();
  load(test_.seed);
}

void norm_trial::allocate() {
  const norm_case& test = test_;
  const dtype parameter = test.float_parameters ? dtype::f32 : test.element;
  const dtype statistic = statistic_of(test.element);
  const auto make = [](bool wanted, dtype type, const shape& sizes, const placement& place, role use) {
    return wanted ? device_tensor(type, sizes, place, use) : device_tensor();
  };
  const auto full = [&](bool wanted, const placement& place, role use) {
    return make(wanted, test.element, test.sizes, place, use);
  };
  const auto padded = [&](bool wanted, const placement& place, role use) {
    return make(wanted, test.element, test.padded_sizes(), place, use);
  };
  const auto optional = [&](const std::optional<placement>& place, role use) {
    return place ? full(true, *place, use) : device_tensor();
  };
  const auto per_channel = [&](bool wanted, role use) { return make(wanted, parameter, {test.channels()}, {}, use); };
  const auto per_domain = [&](bool wanted, role use, int64_t count = 1) {
    return make(wanted, statistic, {count * test.domains()}, {}, use);
  };
  const auto matrix = [&](bool wanted, role use) {
    return make(wanted, test.element, {test.samples(), test.channels()}, {{test.channels() + 3, 1}}, use);
  };
  const bool has_residual = test.residual_mode != ns::residual_mode::none;
  const bool whole = test.parts.size() <= 1;
  const auto parts = static_cast<int64_t>(test.parts.size());

  norm_tensors& t = tensors_;
  t.x = full(true, test.x, role::input);
  t.dy = make(true, test.dy_type.value_or(test.element), test.padded_sizes(), test.dy, role::input);
  t.dy2 = padded(test.dy2.has_value(), test.dy2.value_or(placement{}), role::input);
  t.skip = optional(test.skip, role::input);
  t.dsum = optional(test.dsum, role::input);
  t.sum = optional(test.sum && test.in_place ? test.x : test.sum, role::output);
  t.given_sum = full(test.is_summed(), test.x.repeat_log2.empty() ? test.x : test.dx, role::input);
  t.residual = full(has_residual, test.upsampled_residual.value_or(test.residual), role::input);
  t.y = make(test.wants_y || test.in_place, test.y_type.value_or(test.element), test.padded_sizes(),
             test.in_place ? test.x : test.y, role::output);
  t.dx = full((test.wants_dx && !test.dx_parts) || test.in_place, test.in_place ? test.dy : test.dx, role::output);
  t.dresidual = full(has_residual && test.wants_dresidual, test.residual, role::output);
  t.gamma = per_channel(test.gamma, role::input);
  t.beta = per_channel(test.beta, role::input);
  t.dgamma = per_channel(test.wants_dgamma, role::output);
  t.dbeta = per_channel(test.wants_dbeta, role::output);
  const auto rows = [&](bool wanted) {
    return test.shared_rows ? make(wanted, test.element, {test.samples(), test.channels()}, {{0, 1}}, role::input)
                            : matrix(wanted, role::input);
  };
  const auto sums = [&](bool wanted) { return matrix(wanted && !test.shared_rows && whole, role::output); };
  t.bias = rows(test.bias);
  t.scale = rows(test.scale);
  t.shift = rows(test.shift);
  t.dbias = sums(test.bias);
  t.dscale = sums(test.scale);
  t.dshift = sums(test.shift);
  t.plane_mean = matrix(test.plane_mean, role::output);
  const bool saves = (test.wants_statistics || parts > 0) && test.mode != statistics_mode::none;
  t.mean = per_domain(saves, role::output);
  t.rstd = per_domain(saves, role::output);
  t.running_mean = per_domain(test.has_running(), role::output);
  t.running_var = per_domain(test.has_running(), role::output);
  t.given_mean = per_domain(true, role::input);
  t.given_rstd = per_domain(true, role::input);
  local_moments_ = per_domain(parts > 0, role::output, 3 * parts);
  merged_moments_ = per_domain(parts > 0, role::output, 3);
  local_sums_ = per_domain(parts > 0, role::output, 2 * parts);

  const auto mask_halves = static_cast<int64_t>(harness::relu_mask_bytes(test.element, t.x.desc()) / 2);
  t.mask = make(test.relu_mask, dtype::f16, {mask_halves}, {}, role::output);
  allocate_chain();

  // Exactly as long as was asked, at any alignment.
  const std::size_t misalignment = test.seed % 32;
  for (const std::size_t backward : {0U, 1U}) {
    const std::size_t bytes = workspace_bytes(backward == 1 ? backward_call() : forward_call());
    workspace_memory_.at(backward) = harness::allocate(misalignment + bytes + 1);
    workspaces_.at(backward) = {workspace_memory_.at(backward).get() + misalignment, bytes};
  }
}

void norm_trial::allocate_chain() {
  const norm_case& test = test_;
  norm_tensors& t = tensors_;
  const auto add_map = [&](const std::optional<placement>& place, device_tensor& map, device_tensor& gradient) {
    if (place) map = {test.element, test.sizes, *place, role::input};
    if (place && test.wants_dresidual) gradient = {test.element, test.sizes, test.residual, role::output};
  };
  add_map(test.scale_map, t.scale_map, t.dscale_map);
  add_map(test.shift_map, t.shift_map, t.dshift_map);
  const auto add_parts = [&](const joined_parts& parts, role use, device_tensor& first, device_tensor& second) {
    first = {test.element, test.sizes_with(1, test.join), parts.first, use};
    second = {test.element, test.sizes_with(1, test.channels() - test.join), parts.second, use};
  };
  if (test.x_parts) add_parts(*test.x_parts, role::input, t.x_first, t.x_second);
  if (test.dx_parts) add_parts(*test.dx_parts, role::output, t.dx_first, t.dx_second);
  if (test.cached_frames > 0) t.cache = {test.element, test.sizes_with(2, test.cached_frames), test.cache, role::input};
  if (test.next_frames > 0)
    t.next_cache = {test.element, test.sizes_with(2, test.next_frames), test.next_cache, role::output};
  if (test.y_device_scale != 1) t.y_scale = {dtype::f32, {1}, {}, role::input};
  if (test.amax) t.amax = {dtype::f32, {1}, {}, role::output};
}

void norm_trial::load_chain(chooser& choose) {
  const norm_tensors& t = tensors_;
  const generator normal = [](int64_t, double value) { return value; };
  inputs_.scale_map = draw(t.scale_map, choose, normal);
  inputs_.shift_map = draw(t.shift_map, choose, normal);
  inputs_.cache = draw(t.cache, choose, normal);
  if (test_.y_device_scale != 1) t.y_scale.write({test_.y_device_scale});
  if (test_.amax) t.amax.write({earlier_amax});
  if (!test_.x_parts) return;
  const expected whole = expected().joined_with(inputs_.x);
  t.x_first.write(whole.gather(part_of(test_, false)).all());
  t.x_second.write(whole.gather(part_of(test_, true)).all());
}

void norm_trial::load(std::uint64_t seed) {
  chooser choose(seed);
  norm_tensors& t = tensors_;
  const generator half_normal = [](int64_t, double normal) { return normal / 2; };
  for (const device_tensor* output :
       {&t.y,          &t.sum,      &t.dx,        &t.dresidual,  &t.dgamma,       &t.dbeta,         &t.dbias,
        &t.dscale,     &t.dshift,   &t.mean,      &t.rstd,       &t.mask,         &t.next_cache,    &t.dscale_map,
        &t.dshift_map, &t.dx_first, &t.dx_second, &t.plane_mean, &local_moments_, &merged_moments_, &local_sums_}) {
    output->clear();
  }
  for (const ns::workspace& given : workspaces_) harness::fill_bytes(given.data, workspace_garbage, given.bytes);

  inputs_.x = draw(t.x, choose, test_.make_x);
  inputs_.residual = draw(t.residual, choose, half_normal);
  inputs_.skip = draw(t.skip, choose, half_normal);
  inputs_.dsum = draw(t.dsum, choose, half_normal);
  inputs_.gamma = draw(t.gamma, choose, test_.make_gamma);
  inputs_.beta = draw(t.beta, choose, test_.make_beta);
  inputs_.bias = draw(t.bias, choose, half_normal);
  inputs_.scale = draw(t.scale, choose, half_normal);
  inputs_.shift = draw(t.shift, choose, half_normal);
  inputs_.running_mean = draw(t.running_mean, choose, half_normal);
  inputs_.running_var = draw(t.running_var, choose, [](int64_t, double normal) { return 4 + normal * normal; });
  if (test_.accumulate) {
    const auto draw_or_zeros = [&](const device_tensor& gradient) {
      return gradient.data() != nullptr ? draw(gradient, choose, half_normal)
                                        : values(static_cast<std::size_t>(test_.channels()));
    };
    inputs_.dgamma = draw_or_zeros(t.dgamma);
    inputs_.dbeta = draw_or_zeros(t.dbeta);
  }
  load_chain(choose);
  forward_ = reference_forward(test_, inputs_);

  inputs_.dy = draw_gradient(t.dy, choose);
  if (test_.dy2) inputs_.dy2 = draw_gradient(t.dy2, choose);
  backward_ = reference_backward(test_, inputs_, forward_);

  // Backward is given the exact statistics, so that each direction is judged alone.
  t.given_mean.write(forward_.mean.all());
  t.given_rstd.write(forward_.rstd.all());
  if (test_.is_summed()) t.given_sum.write(forward_.sum);
  if (test_.in_place) {
    replacing_x().write(inputs_.x);
    t.dx.write(inputs_.dy);
  }
}

/// Where rounding decides the derivative, no gradient comes in. A broadcast dy loses only the values that meet a kink.
/// Returns the sum over each element's copies. Zeros and cached frames keep what was drawn, and must not count.
values norm_trial::draw_gradient(const device_tensor& dy, chooser& choose) const {
  values content = draw(dy, choose, test_.make_dy);
  std::vector<int64_t> sources = padding_sources(test_, test_.backward_padding());
  std::replace_if(sources.begin(), sources.end(), [count = product(test_.sizes)](int64_t i) { return i >= count; }, -1);
  std::set<std::size_t> on_kink;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const auto source = static_cast<std::size_t>(sources[i]);
    if (sources[i] >= 0 &&
        distance_to_kink(test_.activation, forward_.z[source]) < 1e-5 * forward_.z_sensitivity[source])
      on_kink.insert(dy.offset_of(i));
  }
  values interior(inputs_.x.size());
  for (std::size_t i = 0; i < content.size(); ++i) {
    if (on_kink.count(dy.offset_of(i)) != 0) content[i] = 0;
    if (sources[i] >= 0) interior[static_cast<std::size_t>(sources[i])] += content[i];
  }
  if (!on_kink.empty()) dy.write(content);
  return interior;
}

ns::status norm_trial::invoke_reported(harness::norm_call call) {
  const bool backward = std::holds_alternative<harness::group_backward>(call.args) ||
                        std::holds_alternative<harness::batch_backward>(call.args);
  ns::plan_report& plan = backward ? backward_plan : forward_plan;
  std::visit([&](auto& args) { args.options.report = &plan; }, call.args);
  const ns::status result = invoke(call);
  std::size_t& planned = planned_bytes_.at(backward ? 1 : 0);
  planned = std::max(planned, plan.workspace_bytes);
  return result;
}

ns::status norm_trial::launch() {
  if (!test_.parts.empty()) return launch_split();
  const ns::status result = invoke_reported(forward_call());
  return result.ok() ? invoke_reported(backward_call()) : result;
}

std::string norm_trial::check_workspaces() const {
  if (test_.compiling.tunes) return ""; // Other plans have run too.
  for (const std::size_t backward : {0U, 1U}) {
    const ns::workspace& given = workspaces_.at(backward);
    const std::size_t planned = planned_bytes_.at(backward);
    if (planned > given.bytes) return "a plan takes more than workspace_bytes; ";
    std::vector<char> rest(given.bytes - planned);
    harness::copy_to_host(rest.data(), static_cast<const char*>(given.data) + planned, rest.size());
    if (rest != std::vector<char>(rest.size(), workspace_garbage)) return "a kernel wrote past its plan's workspace; ";
  }
  return {};
}

std::string norm_trial::verify_y(tolerance allowed) const {
  const norm_tensors& t = tensors_;
  const double limit = test_.y_type == dtype::e4m3 ? 448 : (test_.y_type == dtype::e5m2 ? 57344 : INFINITY);
  const expected y = forward_.y.scaled(test_.y_scale * test_.y_device_scale, limit).joined_with(inputs_.cache);
  double largest = earlier_amax;
  for (const double value : forward_.y.all()) largest = std::max(largest, std::fabs(value));
  // A 16-bit SiLU is no more exact than its type needs.
  const double amax_error = size_of(test_.element) == 2 ? 2e-4 : 10 * allowed.relative;
  return compare("y", t.y, y.gather(padding_sources(test_, test_.padding.mode)), allowed) +
         compare("next_cache", t.next_cache, y.gather(next_cache_sources(test_)), allowed) +
         compare("plane_mean", t.plane_mean, forward_.plane_mean, {allowed.relative, true}) +
         compare("amax", t.amax, expected().joined_with({largest}), {amax_error});
}

std::string norm_trial::verify() const {
  harness::synchronize(stream_);
  const norm_tensors& t = tensors_;
  const int64_t elements = product(test_.sizes);
  const bool tiny = elements < 256 || elements < 8 * test_.domains();
  const double forward = contract_error(test_.element, false, forward_.condition);
  const double backward = contract_error(test_.element, true, forward_.condition);
  // A dy that is the same throughout a domain has a dx of exactly 0, and no error is small relative to that.
  const bool dx_cancels = tiny || broadcasts_dy(test_);
  const tolerance sums = {backward, true};
  expected sum(forward_.sum.size());
  for (std::size_t i = 0; i < sum.size(); ++i) sum.add(i, forward_.sum[i]);
  return verify_y({forward, tiny}) + compare("sum", t.sum, sum, {forward, tiny}) +
         compare("mean", t.mean, forward_.mean, {forward, true}) +
         compare("rstd", t.rstd, forward_.rstd, {forward, false}) +
         compare("running_mean", t.running_mean, forward_.running_mean, {forward, true}) +
         compare("running_var", t.running_var, forward_.running_var, {forward, false}) +
         compare("dx", t.dx, backward_.dx, {backward, dx_cancels}) +
         compare("dx", t.dx_first, backward_.dx.gather(part_of(test_, false)), {backward, dx_cancels}) +
         compare("dx2", t.dx_second, backward_.dx.gather(part_of(test_, true)), {backward, dx_cancels}) +
         compare("dscale_map", t.dscale_map, backward_.dscale_map, {backward, tiny}) +
         compare("dshift_map", t.dshift_map, backward_.dshift_map, {backward, tiny}) +
         compare("dresidual", t.dresidual, backward_.dresidual, {backward, tiny}) +
         compare("dgamma", t.dgamma, backward_.dgamma, sums) + compare("dbeta", t.dbeta, backward_.dbeta, sums) +
         compare("dbias", t.dbias, backward_.dbias, sums) + compare("dscale", t.dscale, backward_.dscale, sums) +
         compare("dshift", t.dshift, backward_.dshift, sums) +
         (t.mask.surroundings_intact() ? "" : "bytes around the mask were written; ") + check_workspaces();
}

std::vector<std::vector<char>> norm_trial::output_bytes() const {
  harness::synchronize(stream_);
  const norm_tensors& t = tensors_;
  std::vector<std::vector<char>> outputs;
  for (const device_tensor* output :
       {&t.y,          &t.sum,       &t.mean,       &t.rstd,       &t.running_mean, &t.running_var, &t.mask,
        &t.dx,         &t.dresidual, &t.dgamma,     &t.dbeta,      &t.dbias,        &t.dscale,      &t.dshift,
        &t.next_cache, &t.amax,      &t.dscale_map, &t.dshift_map, &t.dx_first,     &t.dx_second,   &t.plane_mean})
    outputs.push_back(output->download());
  return outputs;
}

std::string check(const norm_case& test, cudaStream_t stream) {
  norm_trial trial(test, stream);
  return report(test, trial, trial.launch());
}

std::string schedule_tally::shortfalls(std::initializer_list<ns::schedule> schedules, double share) const {
  std::ostringstream text;
  for (const ns::schedule schedule : schedules) {
    const auto index = static_cast<std::size_t>(schedule);
    if (asked.at(index) - refused.at(index) < share * asked.at(index))
      text << "schedule " << index << " had no plan in " << refused.at(index) << " of " << asked.at(index)
           << " cases; ";
  }
  return text.str();
}

std::string check_any_schedule(norm_case test, schedule_tally& tally, cudaStream_t stream) {
  const auto schedule = static_cast<std::size_t>(test.options.schedule);
  ++tally.asked.at(schedule);
  norm_trial trial(test, stream);
  const ns::status result = trial.launch();
  if (result.code() != ns::status_code::unsupported || test.options.schedule == ns::schedule::automatic) {
    return report(test, trial, result);
  }
  ++tally.refused.at(schedule);
  harness::synchronize(stream);
  test.options.schedule = ns::schedule::automatic;
  return check(test, stream);
}

} // namespace support
