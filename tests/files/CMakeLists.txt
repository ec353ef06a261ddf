hvtrace_test(files-tests analysis_test.cpp damaged_test.cpp encoding_test.cpp growth_test.cpp import_test.cpp
  model_test.cpp why_page_test.cpp ../bench/awkward_traces.cpp
  USES hvtrace_analysis hvtrace_merge hvtrace_demo hvtrace_storage hvtrace::reader GTest::gmock
       nlohmann_json::nlohmann_json
  ALONE *PlantedHog*)
target_sources(hvtrace-bench PRIVATE files_bench.cpp)
