# .ci/sanitize builds and runs it. It takes single sources where their libraries would take much longer.
set(merger ${PROJECT_SOURCE_DIR}/host-merger)
set(dsp ${PROJECT_SOURCE_DIR}/coproc/dsp)
add_executable(hvtrace-fuzz EXCLUDE_FROM_ALL
  checks.cpp chunks.cpp dsp_ring.cpp expressions.cpp importers.cpp main.cpp trace_file.cpp wire.cpp)
target_include_directories(hvtrace-fuzz PRIVATE ${PROJECT_SOURCE_DIR}/coproc ..)
target_link_libraries(hvtrace-fuzz PRIVATE hvtrace_collector hvtrace_export hvtrace_merge hvtrace_query hvtrace::sdk_static)
if(HVTRACE_SANITIZED)
  target_sources(hvtrace-fuzz PRIVATE
    ${merger}/machines/allowance.cpp ${merger}/machines/machine_feed.cpp
    ${dsp}/description.cpp ${dsp}/region.cpp ${dsp}/ring_reader.cpp
    ${PROJECT_SOURCE_DIR}/hvtrace/analysis/distribution.cpp ${PROJECT_SOURCE_DIR}/hvtrace/analysis/measure.cpp)
  target_link_options(hvtrace-fuzz PRIVATE -fsanitize=fuzzer)
endif()
