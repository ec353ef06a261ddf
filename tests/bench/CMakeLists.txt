add_executable(bench-load load.cpp)
target_link_libraries(bench-load PRIVATE hvtrace::sdk)

target_sources(hvtrace-bench PRIVATE awkward_traces.cpp growth.cpp growth_bench.cpp live_bench.cpp measure.cpp
  merge_bench.cpp report.cpp scheduler_bench.cpp service_bench.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_service hvtrace_engine fmt::fmt z)
add_dependencies(hvtrace-bench bench-load)
