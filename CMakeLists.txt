cmake_minimum_required(VERSION 3.25)
project(hvtrace VERSION 1.0.0 LANGUAGES C CXX
  DESCRIPTION "Records a host, its virtual machines and its coprocessors as one stream")

option(HVTRACE_TESTS "Build the tests and benchmarks" ON)
option(HVTRACE_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Features.cmake)

# All but the tests.
add_custom_target(product)

add_subdirectory(hvtrace)
add_subdirectory(guest-agent)
add_subdirectory(coproc)
add_subdirectory(vm-images)
add_subdirectory(host-merger)
add_subdirectory(packaging)
add_dependencies(product hvtrace hvtrace-agent)

if(HVTRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
