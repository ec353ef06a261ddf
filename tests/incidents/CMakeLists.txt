# The programs that the incidents need. `actor` has its frames and its symbols, for --profile and --slice.
add_executable(incident-actor actor.cpp)
target_include_directories(incident-actor PRIVATE ..)
target_compile_options(incident-actor PRIVATE -O1 -fno-omit-frame-pointer)
target_link_options(incident-actor PRIVATE -static -pthread)
add_executable(incident-renderer renderer.cpp)
target_compile_options(incident-renderer PRIVATE -O0)
target_compile_definitions(incident-renderer PRIVATE
  CL_HPP_CL_1_2_DEFAULT_BUILD CL_HPP_ENABLE_EXCEPTIONS CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120)
target_include_directories(incident-renderer PRIVATE ..)
target_link_libraries(incident-renderer PRIVATE OpenCL::OpenCL hvtrace_base)

hvtrace_library(test_trials suite.cpp trial.cpp USES test_guests PRIVATELY nlohmann_json::nlohmann_json)
target_compile_definitions(test_trials PRIVATE HVTRACE_INCIDENT_SCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}/guest")
add_executable(plant-incidents cgroup.cpp incidents.cpp planter.cpp site.cpp)
target_link_libraries(plant-incidents PRIVATE test_trials)
add_dependencies(plant-incidents incident-actor incident-renderer product)
foreach(target test_trials plant-incidents)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

# A suite's incidents share their guests, so ctest runs each suite in one process.
add_executable(incident-tests incidents_test.cpp)
target_compile_options(incident-tests PRIVATE -O0)
target_link_libraries(incident-tests PRIVATE test_trials nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
add_dependencies(incident-tests plant-incidents)
add_dependencies(full-tests incident-tests)
hvtrace_slow_check(Incidents.Emulated incidents $<TARGET_FILE:incident-tests> --gtest_filter=Incident.*)
hvtrace_slow_check(Incidents.OnKvm nested $<TARGET_FILE:incident-tests> --gtest_filter=IncidentOnKvm.*)
set_tests_properties(Incidents.Emulated Incidents.OnKvm PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

target_sources(hvtrace-bench PRIVATE incidents_bench.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_trials)
add_dependencies(hvtrace-bench plant-incidents)
