set(slow_incidents GuestHog Reclaim Pause SlowFunction SlowKernel WithoutRoot*)
list(TRANSFORM slow_incidents PREPEND DemoIncidents.)
list(JOIN slow_incidents : slow_incidents)
hvtrace_test(demo-tests incident_test.cpp
  USES hvtrace_demo GTest::gmock nlohmann_json::nlohmann_json
  GUESTS DemoIncidents.* SLOW_GUESTS incidents ${slow_incidents})
