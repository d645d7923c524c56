// What NVRTC makes of kernels with constant shapes, and what rounding is left to a compiler.
#include "fixture.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace ns::detail;

namespace {

enum class shape { columns, planes, strided, transposing, small_groups, pixels };

/// The stages that only exact kernels have.
void add_chain(ns::group_norm_forward_args<void>& args, bool joins, std::uintptr_t first) {
  args.scale_map = {nowhere(first + 19), args.x.desc};
  args.shift_map = {nowhere(first + 20), args.x.desc};
  args.converted_y = {{std::exchange(args.y.data, nullptr), args.y.desc}};
  args.converted_y.format = ns::number_format::e4m3;
  args.converted_y.scale += static_cast<float>(first);
  args.converted_y.device_scale = static_cast<float*>(nowhere(first + 21));
  args.converted_y.amax = static_cast<float*>(nowhere(first + 22));
  if (!joins) return;
  args.x.desc.sizes[1] /= 2;
  args.x2 = {nowhere(first + 23), args.x.desc};
}

/// Makes a forward and a backward with most stages. `first` numbers their tensors.
void call_with_stages(shape kind, const jit::config& config, std::uintptr_t first, bool is_chained = false) {
  const bool is_small = kind == shape::small_groups;
  const auto sizes = {std::int64_t{is_small ? 512 : 2}, std::int64_t{64},
                      std::int64_t{is_small ? 2 : (kind == shape::planes || kind == shape::strided ? 4099 : 16384)}};
  const ns::tensor_desc desc =
      kind == shape::columns ? ns::make_desc<ns::channels_last>(sizes) : ns::make_desc<ns::channels_first>(sizes);
  auto forward = group_norm_of(desc, kind == shape::pixels ? 1 : 4, first);
  if (kind == shape::strided || kind == shape::transposing) forward.y.desc = ns::make_desc<ns::channels_last>(sizes);
  forward.sample_axes = kind == shape::pixels ? 1 : 0;
  forward.epsilon *= static_cast<double>(1 + first);
  forward.bias = {nowhere(first + 10), 64};
  forward.scale = {nowhere(first + 11), 64};
  forward.shift = {nowhere(first + 12), 64};
  forward.residual = {nowhere(first + 13), desc};
  forward.residual_mode = ns::residual_mode::before_activation;
  if (is_chained) add_chain(forward, kind < shape::small_groups, first);
  auto backward = backward_of(forward, first);
  if (forward.x2.data != nullptr) backward.dx2 = {nowhere(first + 24), forward.x2.desc};
  if (is_chained) backward.dscale_map = {nowhere(first + 25), desc};
  backward.gradient_scale += static_cast<double>(first);
  backward.dresidual = {nowhere(first + 14), desc};
  backward.dbias = {nowhere(first + 15), 64};
  backward.dscale = {nowhere(first + 16), 64};
  backward.dshift = {nowhere(first + 17), 64};
  const ns::workspace scratch = {nowhere(first + 18), roomy.bytes};
  for (const ns::status& result :
       {jit::run(forward, config, scratch, nullptr), jit::run(backward, config, scratch, nullptr)}) {
    INFO(result.message() << jit::last_log());
    REQUIRE(result.ok());
  }
}

/// Padding bytes would hold anything.
template <class Parameters>
bool has_padding() {
#if __has_builtin(__builtin_clear_padding)
  Parameters parameters;
  std::memset(static_cast<void*>(&parameters), 1, sizeof parameters);
  __builtin_clear_padding(&parameters);
  return std::memchr(&parameters, 0, sizeof parameters) != nullptr;
#else
  SKIP("needs GCC");
  return true;
#endif
}

void check_no_stack(const scratch_cache& cache) {
  for (const auto& [key, value] : disk_cache("kernels").read_all()) {
    const std::string usage = cuobjdump("-res-usage", value.substr(value.find('\n') + 1), cache.kernels());
    CHECK_THAT(usage, Catch::Matchers::ContainsSubstring("STACK:0 "));
  }
}

/// Compiles what is in the cache again, with the compiler free to round a * b + c once. It must find no place to.
void check_rounding(const scratch_cache& cache) {
  const auto multiply_adds = [&](const std::string& cubin) {
    std::istringstream sass(cuobjdump("-sass", cubin, cache.kernels()));
    int count = 0;
    // Adding a negative zero is only another way to multiply.
    for (std::string line; std::getline(sass, line);) {
      const auto has = [&](const char* word) { return line.find(word) != std::string::npos; };
      if ((has("FFMA") || has("DFMA")) && !has(", -RZ ;")) ++count;
    }
    return count;
  };
  for (const auto& [key, value] : disk_cache("kernels").read_all()) {
    std::istringstream lines(key);
    program_text text;
    for (int line = 0; line < 3; ++line) std::getline(lines, text.kernel);
    std::getline(lines, text.source, '\0');
    INFO(text.source);
    const int written = multiply_adds(value.substr(value.find('\n') + 1));
    CHECK(multiply_adds(nvrtc_library::get().compile(text, 90, "--fmad=true").cubin) == written);
  }
}

} // namespace

TEST_CASE("arguments that may become constants have no padding", "[constants]") {
  CHECK_FALSE((has_padding<common_arguments<norm_parameters, packed_record>>()));
  CHECK_FALSE((has_padding<common_arguments<strided_parameters, strided_record>>()));
  CHECK_FALSE((has_padding<common_arguments<small_group_parameters, group_operand>>()));
  CHECK_FALSE((has_padding<common_arguments<pixel_parameters, patch_operand>>()));
  CHECK_FALSE(has_padding<shift_parameters<shift_box_plan>>());
  CHECK_FALSE(has_padding<shift_parameters<shift_plane_plan>>());
  CHECK_FALSE(has_padding<shift_parameters<shift_pixel_plan>>());
}

TEST_CASE("a kernel with constant shapes serves any memory, and keeps no copy of its arguments", "[constants]") {
  const scratch_cache cache;
  const shape kind =
      GENERATE(shape::columns, shape::planes, shape::strided, shape::transposing, shape::small_groups, shape::pixels);
  jit::config config = {jit::element_type::f16, false, jit::activation::leaky_relu};
  config.specialisation = jit::specialisation::constant_shapes;
  call_with_stages(kind, config, 0);
  const std::int64_t before = kernels_found();
  config.activation = {jit::activation::leaky_relu, 0.2};
  call_with_stages(kind, config, 20);
  CHECK(kernels_found() == before);
  check_no_stack(cache);
}

TEST_CASE("a shift with constant shapes serves any memory, and keeps no copy of its arguments", "[constants]") {
  const scratch_cache cache;
  const ns::tensor_desc first = ns::make_desc<ns::channels_first>({8, 72, 24, 24});
  const ns::tensor_desc last = ns::make_desc<ns::channels_last>({8, 72, 24, 24});
  const int layouts = GENERATE(0, 1, 2); // One for each kernel.
  jit::config config = {jit::element_type::f16, false, jit::activation::silu};
  config.specialisation = jit::specialisation::constant_shapes;
  const auto call = [&](std::uintptr_t place) {
    const ns::shift_forward_args<void> args = {{nowhere(place), layouts == 0 ? last : first},
                                               {nowhere(place + 1), layouts == 2 ? first : last}};
    ns::known_norm<void> norm = {nowhere(place + 2), nullptr, nowhere(place + 3), nowhere(place + 4), 8};
    norm.variance = nowhere(place + 5);
    norm.epsilon *= static_cast<double>(1 + place);
    REQUIRE(jit::run(args, ns::shiftnet{}, config, nullptr).ok());
    REQUIRE(jit::run(args, norm, ns::shiftnet{}, config, nullptr).ok());
  };
  const std::int64_t before = kernels_found();
  call(0);
  call(20);
  CHECK(kernels_found() == before + 2);
  check_no_stack(cache);
}

TEST_CASE("joins, maps and conversions serve any memory with constant shapes, and round as they are written",
          "[rounding]") {
  const scratch_cache cache;
  const shape kind = GENERATE(shape::columns, shape::strided, shape::small_groups, shape::pixels);
  jit::config config = {jit::element_type::f16, false, jit::activation::silu};
  config.specialisation = jit::specialisation::constant_shapes;
  call_with_stages(kind, config, 0, true);
  const std::int64_t before = kernels_found();
  call_with_stages(kind, config, 30, true);
  CHECK(kernels_found() == before);
  check_rounding(cache);
}

TEST_CASE("no kernel leaves its rounding to the compiler", "[rounding]") {
  const scratch_cache cache;
  const auto [kind, element] = GENERATE(table<shape, jit::element_type>({{shape::columns, jit::element_type::bf16},
                                                                         {shape::planes, jit::element_type::f32},
                                                                         {shape::strided, jit::element_type::f16},
                                                                         {shape::small_groups, jit::element_type::f64},
                                                                         {shape::pixels, jit::element_type::bf16}}));
  jit::config config = {element, false, jit::activation::silu};
  config.specialisation = GENERATE(jit::specialisation::general, jit::specialisation::exact);
  call_with_stages(kind, config, 0);
  const ns::merge_moments_args<void> merge =
      ns::make_merge_args(group_norm_of(ns::make_desc<ns::channels_last>({2, 8}), 1), nowhere(9), 2);
  REQUIRE(jit::merge_moments(merge, config, nullptr).ok());
  check_rounding(cache);
}

TEST_CASE("no activation leaves its rounding to the compiler", "[rounding]") {
  const scratch_cache cache;
  for (const std::string_view name : jit::activation_names) {
    std::string source = "#include <normshift/activations.cuh>\nusing activation = normshift::";
    source.append(name).append(R"(;
      template <class Real> __device__ void use(Real* at) {
        at[0] += activation{}.value(at[1]);
        at[2] += normshift::detail::gradient_through(activation{}, at[3], at[4]);
      }
      __global__ void both(float* narrow, double* wide) { use(narrow), use(wide); })");
    program::of({source, "both"}, 90).compile();
  }
  REQUIRE(cache.files().size() == jit::activation_names.size());
  check_rounding(cache);
}
