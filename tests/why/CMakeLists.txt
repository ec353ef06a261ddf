hvtrace_library(test_stories episodes.cpp stage.cpp story.cpp USES hvtrace_file hvtrace_why)
hvtrace_test(why-tests command_test.cpp starvation_test.cpp walk_test.cpp
  USES test_stories GTest::gmock nlohmann_json::nlohmann_json)
target_sources(hvtrace-bench PRIVATE why_bench.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_stories)
