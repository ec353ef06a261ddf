# Built as Debian builds its programs, with no frame pointers.
add_executable(hot-app ../programs/hot_app.cpp)
add_executable(hot-app-static ../programs/hot_app.cpp)
target_link_options(hot-app-static PRIVATE -static)
foreach(program hot-app hot-app-static)
  target_compile_options(${program} PRIVATE -O2 -fomit-frame-pointer -fno-optimize-sibling-calls)
endforeach()

hvtrace_test(profile-tests profile_test.cpp stacks_test.cpp
  USES test_guests test_service hvtrace_machines hvtrace_export hvtrace::reader GTest::gmock
  GUESTS Profile.AGuest*)
add_dependencies(profile-tests hot-app hot-app-static)
