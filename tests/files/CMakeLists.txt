hvtrace_test(files-tests analysis_test.cpp import_test.cpp
  USES hvtrace_analysis hvtrace_merge hvtrace_demo hvtrace::reader GTest::gmock
  ALONE *PlantedHog*)
target_sources(hvtrace-bench PRIVATE files_bench.cpp)
