hvtrace_test(output-tests rights_test.cpp writers_test.cpp USES test_service hvtrace_storage GTest::gmock)
add_dependencies(output-tests traced-app)
