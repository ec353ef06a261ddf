hvtrace_test(release-tests release_test.cpp USES hvtrace::reader nlohmann_json::nlohmann_json GTest::gmock)
target_compile_definitions(release-tests PRIVATE HVTRACE_RELEASES="${CMAKE_CURRENT_SOURCE_DIR}")
