// With `options.batch_invariant`, a sample's y and dx have the same bits alone as in any batch.
#include "../support/chooser.hpp"
#include "../support/norm_trial.hpp"
#include "../support/random_runs.hpp"
#include "../support/variants.hpp"

using namespace support;

namespace {

/// Narrows a call to some of its samples.
harness::norm_call samples_of(harness::norm_call call, int64_t first, int64_t count) {
  const auto element = static_cast<int64_t>(size_of(call.element));
  const auto advance = [first](auto*& pointer, int64_t sample_bytes) {
    if (pointer == nullptr) return;
    const char* const moved = reinterpret_cast<const char*>(pointer) + first * sample_bytes;
    pointer = reinterpret_cast<std::decay_t<decltype(pointer)>>(const_cast<char*>(moved));
  };
  const auto narrow = [&](auto& view) {
    advance(view.data, view.desc.strides[0] * element);
    view.desc.sizes[0] = count;
  };
  const auto narrow_common = [&](auto& args) {
    narrow(args.x);
    narrow(args.residual);
    advance(args.mean, args.groups * static_cast<int64_t>(size_of(statistic_of(call.element))));
    advance(args.rstd, args.groups * static_cast<int64_t>(size_of(statistic_of(call.element))));
    for (auto* matrix : {&args.bias, &args.scale, &args.shift}) advance(matrix->data, matrix->row_stride * element);
  };
  if (auto* args = std::get_if<harness::group_forward>(&call.args)) {
    narrow_common(*args);
    narrow(args->y);
  } else {
    auto& backward = std::get<harness::group_backward>(call.args);
    narrow_common(backward);
    narrow(backward.dy);
    narrow(backward.dx);
    narrow(backward.dresidual);
  }
  call.workspace.bytes = workspace_bytes(call);
  return call;
}

/// Empty if the whole batch is right, and has the bits that pieces of this many samples give.
std::string check_in_pieces(norm_case test, int64_t piece, cudaStream_t stream = nullptr) {
  test.options.batch_invariant = true;
  norm_trial trial(test, stream);
  if (const ns::status result = trial.launch(); !result.ok()) return result.message() + describe(test);
  if (const std::string faults = trial.verify(); !faults.empty()) return faults + describe(test);
  const norm_tensors& t = trial.tensors();
  const auto whole = std::pair(t.y.download(), t.dx.download());
  trial.load(test.seed);
  for (int64_t first = 0; first < test.samples(); first += piece) {
    for (const harness::norm_call& call : {trial.forward_call(), trial.backward_call()}) {
      const ns::status result = invoke(samples_of(call, first, std::min(piece, test.samples() - first)));
      if (!result.ok()) return result.message() + describe(test);
    }
  }
  harness::synchronize(stream);
  return std::pair(t.y.download(), t.dx.download()) == whole ? "" : "the bits differ: " + describe(test);
}

} // namespace

TEST_CASE("a Stable Diffusion layer has the same bits whole and a sample at a time", "[large]") {
  NEEDS_DEVICE();
  const int64_t side = harness::device_is_emulated() ? 8 : 64;
  norm_case test = in_either_layout(group_norm_case({8, 320, side, side}, 32, dtype::f16));
  test.activation = activation::silu;
  CHECK_CLEAN(check_in_pieces(test, 1));
}

TEST_CASE("random group norms have the same bits whole and in pieces", "[random]") {
  NEEDS_DEVICE();
  check_random_cases(random_case_count(40, 400), [](std::uint64_t seed, cudaStream_t stream) {
    chooser choose(seed);
    const auto groups = choose.among<int64_t>({1, 2, 3, 8});
    const int64_t channels = groups * choose.among<int64_t>({1, 4, 5, 8, 40});
    const int64_t plane = choose.up_to((harness::device_is_emulated() ? 4000 : 40000) / channels);
    norm_case test = group_norm_case({choose.between(2, 9), channels, plane}, groups,
                                     choose.among({dtype::f16, dtype::bf16, dtype::f32}));
    test.place_all(choose.one_in(2) ? channels_last(test.sizes) : channels_first(test.sizes));
    test.seed = seed;
    test.activation = choose.among({activation::silu, activation::relu});
    test.bias = choose.one_in(4);
    if (choose.one_in(4)) test.residual_mode = ns::residual_mode::before_activation;
    test.options.plan_variant = choose.one_in(2) ? 0 : static_cast<int>(choose.between(1, 1000));
    return check_in_pieces(test, choose.between(1, 3), stream);
  });
}

TEST_CASE("samples that would take different paths cannot be batch invariant") {
  NEEDS_DEVICE();
  norm_case test = group_norm_case({2, 8, 4096}, 2).place_all({{32769, 1, 8}});
  test.options.batch_invariant = true;
  norm_trial trial(test);
  const ns::status result = trial.launch();
  CHECK(result.code() == ns::status_code::unsupported);
  CHECK_THAT(result.message(), Catch::Matchers::ContainsSubstring("batch_invariant"));
  CHECK(trial.tensors().y.untouched());
}
