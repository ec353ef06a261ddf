hvtrace_test(kernel-tests collector_test.cpp options_test.cpp USES test_guests hvtrace_query GTest::gmock)
add_dependencies(kernel-tests traced-app)
