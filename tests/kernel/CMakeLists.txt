hvtrace_test(kernel-tests collector_test.cpp cost_test.cpp formats_test.cpp options_test.cpp page_test.cpp
  USES test_guests hvtrace_query GTest::gmock
  GUESTS FilterOptions.AGuest*:FilterOptions.AnAgents* ALONE FilterOptions.AKilled*)
add_dependencies(kernel-tests traced-app)

# A test that sets a quota adds a source to every recording of this machine.
hvtrace_test(facts-tests facts_test.cpp vcpu_start_test.cpp vm_facts_test.cpp
  USES test_guests test_service hvtrace_engine GTest::gmock
  GUESTS VmFacts.AGuest* SLOW_GUESTS lifecycle VmFacts.Libvirt* ALONE Quotas.*)
