hvtrace_test(hosts-tests daemon_test.cpp hypervisor_test.cpp migration_test.cpp systemd_test.cpp
  USES test_guests GTest::gmock nlohmann_json::nlohmann_json
  SLOW_GUESTS
    hosts LibvirtHost.*:Hypervisor.*Perfetto:Hypervisor.AMonitorThatIsTaken*
    migration LiveMigration.*
    nested Hypervisor.OnKvm*
    systemd Systemd.*)

hvtrace_slow_check(Build.OnDebian13 debian-13 .ci/debian-13)
set_tests_properties(Build.OnDebian13 PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600)
