hvtrace_test(lttng-tests lttng_test.cpp USES test_guests GTest::gmock nlohmann_json::nlohmann_json SLOW lttng)
target_compile_definitions(lttng-tests PRIVATE HVTRACE_LTTNG_SCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}")
