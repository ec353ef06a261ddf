set(HVTRACE_INCLUDE_ROOT ${CMAKE_CURRENT_SOURCE_DIR})

find_package(GTest CONFIG QUIET)
find_package(benchmark QUIET)
find_library(HVTRACE_RAPIDCHECK rapidcheck)
if(NOT TARGET GTest::gmock OR NOT benchmark_FOUND OR NOT HVTRACE_RAPIDCHECK)
  message(STATUS "Building without the tests, which take libgmock-dev libbenchmark-dev librapidcheck-dev")
  return()
endif()
include(GoogleTest)
include(Testing.cmake)

# What `./run test` and `./run test --full` build. Neither has the benchmarks.
add_custom_target(quick-tests)
add_custom_target(full-tests)
add_dependencies(full-tests quick-tests)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

hvtrace_library(test_support support/programs.cpp support/requests.cpp support/trace.cpp
  USES hvtrace_file hvtrace_collector)
set_source_files_properties(support/programs.cpp PROPERTIES COMPILE_DEFINITIONS
  "HVTRACE_BUILD_DIR=\"${PROJECT_BINARY_DIR}\";HVTRACE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

# One program has all benchmarks. Each folder adds its own with target_sources.
add_executable(hvtrace-bench bench/demo_bench.cpp bench/huge_trace.cpp bench/main.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_support benchmark::benchmark)
add_dependencies(hvtrace-bench product)

hvtrace_library(test_world simulation/world.cpp USES hvtrace_engine)
hvtrace_test(unit-tests
  simulation/simulation_test.cpp
  unit/clock_test.cpp unit/engine_test.cpp unit/file_test.cpp unit/names_test.cpp unit/transport_test.cpp
  unit/export_test.cpp unit/task_test.cpp unit/vcpu_test.cpp
  USES test_world hvtrace_export GTest::gmock ${HVTRACE_RAPIDCHECK})

if(HVTRACE_SANITIZED)
  # The simulations spend their time here, and would take a hundred times as long.
  target_compile_options(hvtrace_clock PRIVATE -O2)
endif()

add_executable(traced-app programs/traced_app.cpp)
target_link_libraries(traced-app PRIVATE hvtrace::sdk)

add_subdirectory(sdk)

# The tests of the agent's and the SDK's parts, for another processor.
if(CMAKE_CROSSCOMPILING)
  add_executable(guest-tests devices/source_test.cpp unit/clock_test.cpp unit/names_test.cpp unit/transport_test.cpp)
  target_compile_options(guest-tests PRIVATE -O0)
  target_link_libraries(guest-tests PRIVATE
    test_support hvtrace_clock hvtrace::sdk GTest::gmock GTest::gtest_main ${HVTRACE_RAPIDCHECK})
endif()

# The other tests take every feature but CUDA and Parquet, which Debian lacks. An absence is a skip, but in CI a failure.
if(HVTRACE_MISSING_FEATURES)
  add_test(NAME Build.HasEveryFeature COMMAND sh -c "echo 'missing: ${HVTRACE_MISSING_FEATURES}'; [ -z \"$CI\" ] && exit 77")
  set_tests_properties(Build.HasEveryFeature PROPERTIES SKIP_RETURN_CODE 77 LABELS quick)
  list(REMOVE_ITEM HVTRACE_MISSING_FEATURES CUDA PARQUET)
  if(HVTRACE_MISSING_FEATURES)
    return()
  endif()
endif()

hvtrace_library(test_service support/service.cpp support/simulated_guests.cpp USES test_support)
hvtrace_test(integration-tests
  integration/demo_test.cpp integration/help_test.cpp integration/hostile_test.cpp
  integration/modes_test.cpp integration/record_test.cpp integration/service_test.cpp integration/waiting_test.cpp
  integration/slow_guest_test.cpp
  USES test_service hvtrace_engine hvtrace_storage GTest::gmock
  GUESTS Demo.* SLOW_GUESTS patience *SlowGuest.Patiently* ALONE Recording.KillNine*)
add_dependencies(integration-tests traced-app)
hvtrace_test(stream-tests unit/stream_test.cpp unit/window_test.cpp USES hvtrace_service)

add_subdirectory(vm)
add_subdirectory(devices)
add_subdirectory(gpu)
add_subdirectory(files)
add_subdirectory(formats)
add_subdirectory(why)
add_subdirectory(demo)
add_subdirectory(bench)
add_subdirectory(kernel)
add_subdirectory(slices)
add_subdirectory(profile)
add_subdirectory(fuzz)
add_subdirectory(releases)
add_subdirectory(outputs)
add_subdirectory(service)
add_subdirectory(faults)
add_subdirectory(kernels)
add_subdirectory(hosts)
add_subdirectory(lttng)
add_subdirectory(fleet)
add_subdirectory(manual)

add_test(NAME Layers.AnIncludeThatGoesUpIsRefused COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers/try-check)
set_tests_properties(Layers.AnIncludeThatGoesUpIsRefused PROPERTIES LABELS quick)

hvtrace_slow_check(Sanitizers.Address sanitizers .ci/sanitize address)
hvtrace_slow_check(Sanitizers.Thread sanitizers .ci/sanitize thread)
hvtrace_slow_check(Build.ForArm64 arm64 .ci/arm64)
hvtrace_slow_check(Build.WithClangAndNoUnityFiles no-unity .ci/no-unity)
hvtrace_slow_check(Packages.InstallAndWork packages sh -c "./run package && .ci/package")
hvtrace_slow_check(GpuCheck.IsPackedAndRunsOnABareSystem packages sh -c "./run gpu-check && .ci/gpu-check")
hvtrace_slow_check(CudaLayer.OnEveryReleaseOfCuda cuda .ci/cuda-versions)
hvtrace_slow_check(Build.WithoutOptionalLibraries bare .ci/bare)
