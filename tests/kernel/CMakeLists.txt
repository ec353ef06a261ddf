hvtrace_test(kernel-tests collector_test.cpp options_test.cpp USES test_guests hvtrace_query GTest::gmock
  GUESTS FilterOptions.AGuest* ALONE FilterOptions.AKilled*)
add_dependencies(kernel-tests traced-app)
