# A C++ project that enables CUDA only for the folder with its kernels, and asks for an old standard.
cmake_minimum_required(VERSION 3.25)
project(mixed_languages LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_CUDA_STANDARD 14)
find_package(normshift 0.1 REQUIRED)
add_subdirectory(kernels)

add_executable(host_only host_only.cpp)
target_link_libraries(host_only PRIVATE normshift::normshift)
