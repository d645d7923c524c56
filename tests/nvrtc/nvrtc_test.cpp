// Device headers under NVRTC, which has no standard library and no host code. None of this needs a GPU.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <nvrtc.h>

#include <filesystem>
#include <memory>
#include <string>

namespace {

/// Includes each header in a folder named `device`, and the public ones that kernels use.
std::string every_device_header() {
  std::string source;
  for (const std::string name : {"activations", "moments", "shift_patterns"})
    source += "#include <normshift/" + name + ".cuh>\n";
  for (const auto& entry : std::filesystem::recursive_directory_iterator(NORMSHIFT_INCLUDE)) {
    const std::string name = entry.path().lexically_relative(NORMSHIFT_INCLUDE).generic_string();
    if (entry.is_regular_file() && name.find("/device/") != std::string::npos) source += "#include <" + name + ">\n";
  }
  return source;
}

} // namespace

TEST_CASE("every device header compiles, and each kind of kernel gives a CUBIN") {
  const std::string architecture = std::string("-arch=") + GENERATE("sm_75", "sm_90");
  const std::string source = every_device_header() + R"(
    using namespace normshift;
    using namespace normshift::detail;
    constexpr stage_set every_forward = set_of<all_stages> | read_operands<false> | written_operands<false>;
    constexpr stage_set every_backward = set_of<all_stages> | read_operands<true> | written_operands<true>;
    template <bool Backward> constexpr stage_set no_stages = set_of<own_stage> | (Backward ? 7 : 3);
    template <build_kind Kind, bool Backward> using plain = tile_build_type<Kind, no_stages<Backward>, no_stages<Backward>>;
    using shift = shift_operation<__half, shiftnet, relu, true>;
    __global__ void epilogue(moments<float>* all) { *all = block_merge_moments<64>(warp_merge_moments(*all)); })";
  const auto kernels = {
      "norm_kernel<norm_policy<columns_walker<__half>, false, stages::activation<silu>, plain<build_kind::grid, "
      "false>>>",
      "norm_kernel<norm_policy<planes_walker<__nv_bfloat16>, true, stages::activation<relu>, plain<build_kind::local, "
      "true>>>",
      "norm_kernel<norm_policy<strided_walker<double>, false, stages::activation<identity>, "
      "tile_build_type<build_kind::general, 0, every_forward>>>",
      "small_group_kernel<small_group_policy<float, true, stages::activation<gelu>, true, 0, every_backward>>",
      "pixel_kernel<pixel_policy<__half, false, stages::activation<silu>, true, 0, every_forward>>",
      "epilogue",
      "blanking_kernel<>",
      "border_kernel<unsigned>",
      "final_sums_kernel<float>",
      "fold_kernel<float>",
      "statistics_kernel<moments_merge<float>>",
      "shift_plane_kernel<shift>",
      "shift_pixel_kernel<shift>",
      "shift_box_kernel<shift>",
  };

  nvrtcProgram program = nullptr;
  REQUIRE(nvrtcCreateProgram(&program, source.c_str(), "headers.cu", 0, nullptr, nullptr) == NVRTC_SUCCESS);
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  for (const char* kernel : kernels) REQUIRE(nvrtcAddNameExpression(program, kernel) == NVRTC_SUCCESS);
  const char* const options[] = {"-std=c++17",           "-default-device",    architecture.c_str(),
                                 "-I" NORMSHIFT_INCLUDE, "-I" TOOLKIT_INCLUDE, "-I" TOOLKIT_INCLUDE "/cccl"};
  const nvrtcResult result = nvrtcCompileProgram(program, std::size(options), options);

  std::size_t bytes = 0;
  REQUIRE(nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS);
  std::string log(bytes, '\0');
  REQUIRE(nvrtcGetProgramLog(program, log.data()) == NVRTC_SUCCESS);
  INFO(architecture << '\n' << log.c_str());
  REQUIRE(result == NVRTC_SUCCESS);
  CHECK(bytes == 1); // No warnings.

  REQUIRE(nvrtcGetCUBINSize(program, &bytes) == NVRTC_SUCCESS);
  std::string cubin(bytes, '\0');
  REQUIRE(nvrtcGetCUBIN(program, cubin.data()) == NVRTC_SUCCESS);
  for (const char* kernel : kernels) {
    const char* symbol = nullptr;
    REQUIRE(nvrtcGetLoweredName(program, kernel, &symbol) == NVRTC_SUCCESS);
    CHECK(cubin.find(std::string(".text.") + symbol) != std::string::npos);
  }
}
