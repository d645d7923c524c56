set(all_dtypes f16 bf16 f32 f64)
set(all_activations identity relu leaky_relu relu6 silu gelu gelu_tanh hardswish mish)
set(NORMSHIFT_C_DTYPES "${all_dtypes}" CACHE STRING "The C library's element types")
set(NORMSHIFT_C_ACTIVATIONS "${all_activations}" CACHE STRING "Its activations. It always has the identity")
set(activations identity ${NORMSHIFT_C_ACTIVATIONS})
list(REMOVE_DUPLICATES activations)

add_library(normshift_c SHARED normshift_c.cpp)
target_link_libraries(normshift_c PRIVATE normshift::normshift normshift_warnings)
set_target_properties(normshift_c PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

# A file for each pair, so that they compile in parallel.
foreach(dtype ${NORMSHIFT_C_DTYPES})
  foreach(activation ${activations})
    list(FIND all_dtypes ${dtype} dtype_number)
    list(FIND all_activations ${activation} activation_number)
    if(dtype_number LESS 0 OR activation_number LESS 0)
      message(FATAL_ERROR "The C library has no element type ${dtype} with activation ${activation}")
    endif()
    file(CONFIGURE OUTPUT ${dtype}_${activation}.cu CONTENT [[
#define KERNELS_DTYPE @dtype_number@
#define KERNELS_ACTIVATION @activation_number@
#include "@CMAKE_CURRENT_SOURCE_DIR@/kernels.cu"
]] @ONLY)
    target_sources(normshift_c PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${dtype}_${activation}.cu)
  endforeach()
endforeach()

find_package(Python3 COMPONENTS Interpreter QUIET)
if(Python3_FOUND)
  add_test(NAME example.c_api_arguments COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/call_from_python.py
                                                $<TARGET_FILE:normshift_c> --arguments-only)
  add_test(NAME example.c_api COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/call_from_python.py
                                      $<TARGET_FILE:normshift_c>)
  add_test(NAME gpu.c_api_extras COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/tests/c_api/extras_test.py
                                         $<TARGET_FILE:normshift_c> OnGpu)
  add_test(NAME c_api_extras COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/tests/c_api/extras_test.py
                                     $<TARGET_FILE:normshift_c> Anywhere)
  set_tests_properties(example.c_api gpu.c_api_extras PROPERTIES SKIP_RETURN_CODE 77)
endif()
