add_executable(traced-app-static ../programs/traced_app.cpp)
target_link_libraries(traced-app-static PRIVATE hvtrace::sdk_static)
target_link_options(traced-app-static PRIVATE -static)

add_executable(opencl-copies ../programs/opencl_copies.cpp)
target_link_libraries(opencl-copies PRIVATE opencl_cpp)

hvtrace_library(test_guests guests.cpp libvirt_daemon.cpp USES test_support hvtrace_demo)
target_compile_definitions(test_guests PRIVATE HVTRACE_GUEST_SCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}/guest")
set(HVTRACE_POSTGRES_DIR /usr/lib/postgresql/15/bin CACHE PATH "PostgreSQL's programs, for guests to run")
target_compile_definitions(test_guests PUBLIC HVTRACE_POSTGRES_DIR="${HVTRACE_POSTGRES_DIR}")
add_dependencies(test_guests traced-app-static)

add_executable(inside-rig-tests inside_rig_test.cpp)
target_compile_options(inside-rig-tests PRIVATE -O1)
target_link_libraries(inside-rig-tests PRIVATE test_guests GTest::gmock GTest::gtest_main)

hvtrace_test(vm-tests agent_test.cpp breaks_test.cpp guest_clock_test.cpp libvirt_test.cpp link_test.cpp
  sick_guest_test.cpp
  USES test_guests test_service hvtrace_machines GTest::gmock
  GUESTS AgentInGuest.*:Breaks.*:Libvirt.*
  SLOW_GUESTS
    lifecycle Breaks.Suspend*:Breaks.TheHostSleeps:Breaks.AReboot*:Libvirt.AService*:Libvirt.Follows*:Libvirt.Installs*
    patience SickGuest.*
    smp Breaks.TwoGuests*)
add_dependencies(vm-tests traced-app)

hvtrace_test(rig-tests rig_test.cpp USES test_guests GTest::gmock SLOW nested)
add_dependencies(rig-tests inside-rig-tests opencl-copies product)

add_executable(inside-rig-bench inside_rig_bench.cpp)
target_link_libraries(inside-rig-bench PRIVATE test_guests)
target_sources(hvtrace-bench PRIVATE rig_bench.cpp)
target_link_libraries(hvtrace-bench PRIVATE test_guests)
add_dependencies(hvtrace-bench inside-rig-bench)

# What being recorded costs a guest.
add_executable(disk-requests ../programs/disk_requests.cpp)
target_link_options(disk-requests PRIVATE -static)
add_executable(guest-cost guest_cost_bench.cpp)
target_link_libraries(guest-cost PRIVATE test_guests)
target_compile_options(guest-cost PRIVATE -O0)
add_dependencies(guest-cost disk-requests)
add_dependencies(hvtrace-bench guest-cost)

add_subdirectory(../incidents ${PROJECT_BINARY_DIR}/tests/incidents)
