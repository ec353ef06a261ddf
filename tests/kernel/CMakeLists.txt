hvtrace_test(kernel-tests collector_test.cpp cost_test.cpp options_test.cpp page_test.cpp
  USES test_guests hvtrace_query GTest::gmock
  GUESTS FilterOptions.AGuest*:FilterOptions.AnAgents* ALONE FilterOptions.AKilled*)
add_dependencies(kernel-tests traced-app)
