include(${PROJECT_SOURCE_DIR}/cmake/SystemCalls.cmake)
hvtrace_write_system_calls(${CMAKE_CURRENT_BINARY_DIR}/generated/system_calls.inc)

hvtrace_library(hvtrace_kernel arm64_code.cpp cpu_buffer.cpp cpus.cpp device_tap.cpp early_events.cpp elf_file.cpp
  elfutils_trees.cpp entry_layout.cpp event_buffers.cpp event_sets.cpp fill_watch.cpp kernel_config.cpp kernel_planning.cpp
  kernel_source.cpp kernel_tracing.cpp own_threads.cpp page_decoder.cpp probe.cpp probe_spec.cpp pushdown.cpp
  return_sites.cpp slice_request.cpp stack_names.cpp static_probes.cpp step_queue.cpp symbols.cpp thread_table.cpp
  tracefs.cpp tracepoint.cpp tracepoint_reader.cpp x86_code.cpp
  USES hvtrace_wire
  PRIVATELY hvtrace_query elfutils traceevent)
target_include_directories(hvtrace_kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# Only elfutils, which is linked after this library, asks for elfutils_trees.cpp.
target_link_options(hvtrace_kernel INTERFACE LINKER:--undefined=eu_tsearch)
