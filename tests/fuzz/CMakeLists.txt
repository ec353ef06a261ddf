# .ci/sanitize links and runs it. An ordinary build only compiles it, so that it cannot fall behind.
if(HVTRACE_SANITIZED)
  add_executable(hvtrace-fuzz EXCLUDE_FROM_ALL)
  target_link_options(hvtrace-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(hvtrace-fuzz OBJECT)
  target_compile_options(hvtrace-fuzz PRIVATE -O0)
endif()
target_sources(hvtrace-fuzz PRIVATE
  checks.cpp chunks.cpp dsp_ring.cpp expressions.cpp importers.cpp main.cpp pages.cpp requests.cpp
  slices.cpp stream.cpp trace_file.cpp wire.cpp)
target_include_directories(hvtrace-fuzz PRIVATE ..)
target_link_libraries(hvtrace-fuzz PRIVATE hvtrace_analysis hvtrace_dsp hvtrace_machines hvtrace_merge
  test_mock_service)
