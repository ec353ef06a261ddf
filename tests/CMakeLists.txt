find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
find_library(HVTRACE_RAPIDCHECK rapidcheck REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

hvtrace_library(test_support support/programs.cpp support/trace.cpp USES hvtrace_file hvtrace_collector)
set_source_files_properties(support/programs.cpp PROPERTIES COMPILE_DEFINITIONS
  "HVTRACE_BUILD_DIR=\"${PROJECT_BINARY_DIR}\";HVTRACE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

# hvtrace_test(NAME SOURCES... [USES targets...]): a GoogleTest program. Its own code is not optimized, which
# halves the time to build it.
function(hvtrace_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main ${arg_USES})
  add_dependencies(${name} product)
  gtest_discover_tests(${name} DISCOVERY_TIMEOUT 60)
endfunction()

# One program has all benchmarks. Each folder adds its own with target_sources.
add_executable(hvtrace-bench bench/main.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_support benchmark::benchmark)
add_dependencies(hvtrace-bench product)

add_subdirectory(devices)
add_subdirectory(files)
