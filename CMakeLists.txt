cmake_minimum_required(VERSION 3.25)
project(narrowcast VERSION 0.1.0 LANGUAGES C CXX)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(cuda_found ON)
endif()
option(NARROWCAST_CUDA "Build the CUDA kernels and the GPU device" ${cuda_found})
option(NARROWCAST_TESTS "Build the tests and benchmarks" ON)
option(NARROWCAST_WERROR "Treat warnings as errors" OFF)
set(NARROWCAST_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

include(cmake/Settings.cmake)

find_package(absl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC 1.83.1 CONFIG REQUIRED)

add_subdirectory(kernels)
add_subdirectory(wire)
add_subdirectory(server)
add_subdirectory(client)
