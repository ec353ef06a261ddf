hvtrace_test(formats-tests cases_test.cpp damage_test.cpp log_times_test.cpp meaning_test.cpp readers_test.cpp
  round_trip_test.cpp text_forms_test.cpp viewers_test.cpp
  USES test_guests GTest::gmock nlohmann_json::nlohmann_json z
  GUESTS TraceCmd.* ALONE Viewers.ARunWithSystemCalls*)
target_compile_definitions(formats-tests PRIVATE HVTRACE_FORMAT_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")

add_library(zlib-for-zstd MODULE zlib_for_zstd.cpp)
target_link_libraries(zlib-for-zstd PRIVATE z)
add_executable(nested-calls nested_calls.cpp)
target_compile_options(nested-calls PRIVATE -O0 -finstrument-functions -fno-omit-frame-pointer)
add_dependencies(formats-tests zlib-for-zstd nested-calls)
