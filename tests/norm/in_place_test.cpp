// Each output in the place of each input, on each kernel and walker.
#include "../support/known_values.hpp"
#include "../support/variants.hpp"

using namespace support;
using harness::group_backward;
using harness::group_forward;

namespace {

enum class path { columns, planes, ragged_planes, unaligned_lines, spaced_lines, crossed, small_groups, pixels };

norm_case case_on(path kind) {
  shape sizes = {2, 16, 12, 8};
  if (kind == path::ragged_planes) sizes = {2, 16, 7, 13};
  if (kind == path::small_groups) sizes = {40, 16, 2, 2};
  norm_case test = group_norm_case(sizes, 2, dtype::f16);
  placement place = kind == path::columns || kind == path::pixels ? channels_last(sizes) : channels_first(sizes);
  if (kind == path::unaligned_lines) place = channels_first(sizes, {0, 0, 0, 1});
  if (kind == path::spaced_lines) {
    for (int64_t& stride : place.strides) stride *= 2;
  }
  test.place_all(place);
  test.activation = activation::relu;
  test.sample_axes = kind == path::pixels ? 2 : 0;
  if (kind == path::small_groups || kind == path::pixels) return test;
  test.residual_mode = GENERATE(ns::residual_mode::before_activation, ns::residual_mode::after_activation);
  test.options.schedule = GENERATE(ns::schedule::block, ns::schedule::two_kernels);
  test.options.plan_variant = 1;
  test.bias = true;
  return test;
}

template <class Args>
struct named_input {
  const char* name;
  ns::tensor_view<const void> Args::* view;
  const device_tensor* tensor;
  bool is_summed; ///< In a call with a sum, only what that is made of may be replaced.
};

template <class Args>
void check_pairs(const norm_case& test, norm_trial& trial, bool has_sum,
                 std::initializer_list<const device_tensor*> outputs, std::initializer_list<named_input<Args>> inputs) {
  for (const device_tensor* output : outputs) {
    for (const named_input<Args>& input : inputs) {
      const auto has_place_of = [](const ns::tensor_desc& a, const ns::tensor_desc& b) {
        return std::equal(a.strides, a.strides + a.rank, b.strides);
      };
      if (output->data() == nullptr || input.tensor->data() == nullptr ||
          !has_place_of(output->desc(), input.tensor->desc()))
        continue;
      INFO(describe(test) << "\noutput " << std::find(outputs.begin(), outputs.end(), output) - outputs.begin()
                          << " in the place of " << input.name);
      REQUIRE(trial.launch().ok());
      harness::synchronize(nullptr);
      const values held = output->write(input.tensor->read());
      harness::norm_call call = std::is_same_v<Args, group_forward> ? trial.forward_call() : trial.backward_call();
      std::get<Args>(call.args).*input.view = output->const_view();
      const ns::status result = invoke(call);
      if (has_sum && !input.is_summed) {
        CHECK(result.code() == ns::status_code::invalid_argument);
        CHECK(output->read() == held);
      } else {
        REQUIRE(result.ok());
        CHECK_CLEAN(trial.verify());
      }
    }
  }
}

} // namespace

TEST_CASE("each output takes the place of each input, or is refused as documented") {
  NEEDS_DEVICE();
  const path kind = GENERATE(path::columns, path::planes, path::ragged_planes, path::unaligned_lines,
                             path::spaced_lines, path::crossed, path::small_groups, path::pixels);
  norm_case test = case_on(kind);
  const bool fuses = kind != path::small_groups;
  const bool has_sums = fuses && GENERATE(false, true);
  if (fuses) test.dsum = test.x;
  if (has_sums) test.skip = test.sum = test.dy2 = test.x;
  if (kind == path::crossed) (GENERATE(false, true) ? test.x : test.dy) = channels_last(test.sizes);
  test.shared_rows = has_sums;
  norm_trial trial(test);
  const norm_tensors& t = trial.tensors();
  check_pairs<group_forward>(test, trial, has_sums, {&t.y, &t.sum},
                             {{"x", &group_forward::x, &t.x, true},
                              {"skip", &group_forward::skip, &t.skip, true},
                              {"residual", &group_forward::residual, &t.residual, false}});
  const device_tensor unread;
  const bool reads_residual = test.residual_mode == ns::residual_mode::before_activation;
  check_pairs<group_backward>(test, trial, has_sums, {&t.dx, &t.dresidual},
                              {{"x", &group_backward::x, has_sums ? &t.given_sum : &t.x, false},
                               {"dy", &group_backward::dy, &t.dy, true},
                               {"dy2", &group_backward::dy2, &t.dy2, true},
                               {"dsum", &group_backward::dsum, &t.dsum, false},
                               {"residual", &group_backward::residual, reads_residual ? &t.residual : &unread, false}});
}

TEST_CASE("dresidual in the place of dsum leaves dx its share") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({1, 1, 4}, 1).with_x({-1, 1}).place_all({{8, 8, 2}});
  test.epsilon = 0;
  test.make_dy = [](int64_t index, double) { return index == 0 ? 4 : 0; };
  test.residual_mode = ns::residual_mode::before_activation;
  test.dsum = test.x;
  const norm_trial trial(test);
  const norm_tensors& t = trial.tensors();
  t.dresidual.write({10, 20, 30, 40});
  harness::norm_call call = trial.backward_call();
  std::get<group_backward>(call.args).dsum = t.dresidual.const_view();
  REQUIRE(invoke(call).ok());
  harness::synchronize(nullptr);
  CHECK(largest_gap(t.dx.read(), {12, 20, 28, 40}) < 1e-5);
  CHECK(t.dresidual.read() == values{4, 0, 0, 0});
}
