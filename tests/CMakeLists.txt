string(REGEX MATCH "x86_64|AMD64" is_x86 "${CMAKE_SYSTEM_PROCESSOR}")
if(is_x86 AND UNIX)
  set(can_emulate ON)
endif()
option(NORMSHIFT_CPU_TESTS "Also run the kernels on the CPU, under AddressSanitizer and UBSan" ${can_emulate})

# The same bodies run on the GPU and on the CPU.
file(GLOB bodies CONFIGURE_DEPENDS support/*.cpp norm/*.cpp shift/*.cpp)
add_library(test_bodies OBJECT ${bodies})
target_link_libraries(test_bodies PUBLIC harness Catch2::Catch2WithMain Threads::Threads)
target_compile_options(test_bodies PRIVATE -O1)

# Element types, layout tags and activations, pairwise: `any` has every activation, and strides choose the layout.
set(instances
    norm:f16:any_layout:any norm:bf16:any_layout:any norm:f32:any_layout:any:fusions norm:f64:any_layout:any
    norm:f16:any_layout:identity:fusions norm:f32:any_layout:identity norm:bf16:channels_first:leaky_relu:fusions
    norm:f16:any_layout:silu norm:f16:any_layout:relu:fusions norm:f32:any_layout:relu:fusions
    norm:bf16:any_layout:relu norm:f64:channels_last:relu:fusions
    norm:f16:any_layout:silu:own_stage norm:f16:any_layout:relu:exact_tag
    norm:f16:any_layout:silu:every_stage norm:f32:any_layout:relu:every_stage
    shift:f16:any_layout:any shift:bf16:any_layout:any shift:f32:any_layout:any shift:f64:any_layout:any)

# NVRTC gives the GPU its breadth. These hold nvcc's kernels to the same results, with each kind of tag.
set(gpu_instances
    norm:f16:any_layout:relu:fusions norm:bf16:any_layout:relu norm:f16:any_layout:silu:own_stage
    norm:f16:any_layout:relu:exact_tag norm:f16:any_layout:silu:every_stage shift:f16:any_layout:any)

# One CTest test for each group of test cases. Catch2 returns 4 when all were skipped, but also when four assertions
# failed, so only its summary can tell.
function(add_catch_test name program)
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "test cases: +[0-9]+ \\| +[0-9]+ skipped\n" TIMEOUT 1800)
endfunction()

file(GLOB host_sources CONFIGURE_DEPENDS plan/*.cpp)
add_executable(host_tests ${host_sources} support/device_tensor.cpp support/norm_reference.cpp)
target_link_libraries(host_tests PRIVATE harness harness_gpu Catch2::Catch2WithMain)
link_instances(host_tests gpu)
add_catch_test(host host_tests)

# These bring their own CUDA runtime and driver, so they link neither.
add_executable(runtime_tests runtime/fake_cuda.cpp runtime/runtime_test.cpp)
target_include_directories(runtime_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(runtime_tests PRIVATE normshift::normshift normshift_warnings Catch2::Catch2WithMain)
add_catch_test(runtime runtime_tests "~[old_driver]")
add_catch_test(runtime.old_driver runtime_tests "[old_driver]")

add_executable(nvrtc_tests nvrtc/nvrtc_test.cpp)
list(GET CUDAToolkit_INCLUDE_DIRS 0 toolkit_include)
target_compile_definitions(nvrtc_tests PRIVATE NORMSHIFT_INCLUDE="${PROJECT_SOURCE_DIR}/include" TOOLKIT_INCLUDE="${toolkit_include}")
target_link_libraries(nvrtc_tests PRIVATE CUDA::nvrtc normshift_warnings Catch2::Catch2WithMain)
add_catch_test(nvrtc nvrtc_tests)

# The real NVRTC, and a driver that only notes what it is asked.
file(GLOB jit_sources CONFIGURE_DEPENDS jit/*.cpp)
add_executable(jit_tests ${jit_sources} runtime/fake_cuda.cpp)
target_compile_options(jit_tests PRIVATE -O0)
target_link_libraries(jit_tests PRIVATE normshift_own_jit normshift_warnings Catch2::Catch2WithMain)
foreach(part cache kernels constants rounding)
  add_catch_test(jit.${part} jit_tests "[${part}]")
endforeach()
add_catch_test(jit.no_nvrtc jit_tests "[no_nvrtc]")
set_tests_properties(jit.no_nvrtc PROPERTIES ENVIRONMENT NORMSHIFT_NVRTC=libmissing.so)

file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp gpu/*.cu)
add_library(gpu_test_bodies OBJECT ${gpu_sources})
target_link_libraries(gpu_test_bodies PUBLIC test_bodies normshift_own_jit $<TARGET_NAME_IF_EXISTS:harness_cudnn>)
target_compile_options(gpu_test_bodies PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)

function(add_gpu_tests program platform)
  add_executable(${program} EXCLUDE_FROM_ALL)
  target_link_libraries(${program} PRIVATE gpu_test_bodies test_bodies harness harness_gpu)
  if(TARGET harness_cudnn)
    target_link_libraries(${program} PRIVATE harness_cudnn)
  endif()
  link_instances(${program} ${platform} ${ARGN})
endfunction()

add_gpu_tests(gpu_tests gpu ${gpu_instances})
set_target_properties(gpu_tests PROPERTIES EXCLUDE_FROM_ALL OFF)
target_link_libraries(gpu_tests PRIVATE harness_jit)
# NVRTC compiles for the GPU that is there, so older code has to come from nvcc.
add_gpu_tests(gpu_tests_compute_75 compute_75 ${instances})
add_gpu_tests(gpu_tests_compute_80 compute_80 ${instances})
add_custom_target(run_gpu_suite COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu/run_suite.sh ${CMAKE_CURRENT_BINARY_DIR} USES_TERMINAL)
# The other types and activations are compiled by nvcc only to be checked for spills.
add_library(spill_check STATIC EXCLUDE_FROM_ALL)
link_instances(spill_check gpu norm:f32:any_layout:relu norm:f16:any_layout:identity:fusions norm:f16:any_layout:silu
               norm:f64:channels_last:relu:fusions)
add_dependencies(run_gpu_suite gpu_tests gpu_tests_compute_75 gpu_tests_compute_80 spill_check)
add_catch_test(gpu.first_call_captured gpu_tests "[capture]")
add_catch_test(gpu.first_call_compiled gpu_tests "[capture]")
add_catch_test(gpu.cases gpu_tests "~[random]~[large]~[huge]~[bits]~[.]")
add_catch_test(gpu.schedules_exact gpu_tests "[schedules]")
add_catch_test(gpu.bits gpu_tests "[bits]")
add_catch_test(gpu.prepared gpu_tests "[fresh]")
add_catch_test(gpu.tuning gpu_tests "[tuning]")
add_catch_test(gpu.large gpu_tests "[large],[huge]")
add_catch_test(gpu.random gpu_tests "[random]")
add_catch_test(gpu.random_exact gpu_tests "[random]")
set_tests_properties(gpu.first_call_captured gpu.cases gpu.random PROPERTIES ENVIRONMENT NORMSHIFT_KERNELS=mixed)
set_tests_properties(gpu.random_exact PROPERTIES ENVIRONMENT NORMSHIFT_RANDOM_CASES=96)

if(NORMSHIFT_CPU_TESTS)
  # The checks of pointers that are left out repeat AddressSanitizer's, and take a fifth of the time to compile.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,vptr,pointer-overflow,object-size -fno-sanitize-recover=all)
  add_library(emulated_platform INTERFACE)
  target_compile_definitions(emulated_platform INTERFACE
                             NORMSHIFT_PLATFORM_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/cpu/platform.hpp")
  # Kernels give one piece of memory several types in turn, as nvcc lets them.
  target_compile_options(emulated_platform INTERFACE ${sanitizers} -Og -g1 -fno-strict-aliasing)
  target_link_options(emulated_platform INTERFACE ${sanitizers})

  file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
  # Half of the time goes to switching between threads. The sanitizer still sees every copy that these two make.
  set_source_files_properties(cpu/emulator.cpp cpu/fiber.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
  add_executable(cpu_tests ${cpu_sources})
  target_link_libraries(cpu_tests PRIVATE test_bodies harness emulated_platform)
  link_instances(cpu_tests cpu ${instances})
  add_catch_test(cpu.cases cpu_tests "~[random]")
  add_catch_test(cpu.random cpu_tests "[random]")
endif()

add_subdirectory(packaging)
add_subdirectory(compatibility)
