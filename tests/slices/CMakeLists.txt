# Optimized in every build, as the programs that users probe are.
add_executable(probed-app ../programs/probed_app.cpp)
target_compile_options(probed-app PRIVATE -O2)
# With the layout of lld, the kernel would miss its semaphores.
target_link_options(probed-app PRIVATE -fuse-ld=bfd -static-libstdc++ -static-libgcc)
target_link_libraries(probed-app PRIVATE Threads::Threads)

hvtrace_test(slice-tests pairing_test.cpp places_test.cpp recording_test.cpp trigger_test.cpp
  USES test_guests test_service hvtrace_recorder GTest::gmock
  GUESTS Slices.AGuest*)
add_dependencies(slice-tests probed-app traced-app)
