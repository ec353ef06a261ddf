hvtrace_test(release-tests release_test.cpp USES hvtrace::reader nlohmann_json::nlohmann_json GTest::gmock)
target_compile_definitions(release-tests PRIVATE HVTRACE_RELEASES="${CMAKE_CURRENT_SOURCE_DIR}")

hvtrace_slow_check(Release.Builds release .ci/release)
set_tests_properties(Release.Builds PROPERTIES FIXTURES_SETUP release)
hvtrace_test(compatibility-tests compatibility_test.cpp USES test_guests test_service nlohmann_json::nlohmann_json GTest::gmock
  SLOW release)
add_dependencies(compatibility-tests traced-app incident-actor)
