hvtrace_test(hosts-tests daemon_test.cpp hypervisor_test.cpp systemd_test.cpp
  USES test_guests GTest::gmock
  SLOW_GUESTS
    hosts LibvirtHost.*:Hypervisor.*Perfetto:Hypervisor.AMonitorThatIsTaken*
    nested Hypervisor.OnKvm*
    systemd Systemd.*)
target_compile_definitions(hosts-tests PRIVATE HVTRACE_CHECKOUT="${PROJECT_SOURCE_DIR}")

hvtrace_slow_check(Build.OnDebian13 debian-13 .ci/debian-13)
set_tests_properties(Build.OnDebian13 PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600)
