# Catch2 and Google Benchmark: an installed one, else conda-forge's if micromamba is present, else from source.

include(FetchContent)
set(NORMSHIFT_DEPENDENCIES ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where fetched packages are kept")

macro(normshift_require package version conda_package repository tag)
  set(prefix ${NORMSHIFT_DEPENDENCIES}/${package})
  find_package(${package} ${version} CONFIG QUIET HINTS ${prefix})
  find_program(NORMSHIFT_MICROMAMBA micromamba)
  if(NOT ${package}_FOUND AND NORMSHIFT_MICROMAMBA)
    message(STATUS "Installing ${conda_package} from conda-forge into ${prefix}")
    # Without its dependencies, so that programs keep the system's C++ runtime.
    execute_process(COMMAND ${NORMSHIFT_MICROMAMBA} create --yes --quiet --no-deps --prefix ${prefix}
                            --override-channels --channel conda-forge ${conda_package})
    find_package(${package} ${version} CONFIG QUIET HINTS ${prefix})
  endif()
  if(NOT ${package}_FOUND)
    set(BENCHMARK_ENABLE_TESTING OFF)
    set(BENCHMARK_ENABLE_INSTALL OFF)
    FetchContent_Declare(${package} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

if(NORMSHIFT_TESTS)
  # Later builds on conda-forge need a newer C++ runtime than GCC 12's.
  normshift_require(Catch2 3.3 catch2=3.6.0 https://github.com/catchorg/Catch2.git v3.6.0)
endif()
if(NORMSHIFT_BENCHMARKS)
  normshift_require(benchmark 1.7 benchmark=1.8.4 https://github.com/google/benchmark.git v1.8.4)
endif()
