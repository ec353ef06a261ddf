add_library(hvtrace_headers INTERFACE)
target_include_directories(hvtrace_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What the SDK is made of. It needs libc and libstdc++ alone.
hvtrace_library(hvtrace_records
  base/files.cpp base/unix_socket.cpp
  clock/tick_extender.cpp
  record/catalog.cpp record/patterns.cpp record/schema.cpp
  ring/arena.cpp ring/ring_reader.cpp
  wire/local_messages.cpp
  USES hvtrace_headers Threads::Threads)

add_library(hvtrace_sdk_objects OBJECT
  sdk/c_interface.cpp sdk/discovery.cpp sdk/process.cpp sdk/registry.cpp sdk/sites.cpp sdk/source.cpp
  sdk/source_clock.cpp sdk/threads.cpp)
target_link_libraries(hvtrace_sdk_objects PRIVATE hvtrace_records)

add_library(hvtrace_sdk SHARED $<TARGET_OBJECTS:hvtrace_sdk_objects>)
add_library(hvtrace_sdk_static STATIC $<TARGET_OBJECTS:hvtrace_sdk_objects>)
foreach(sdk hvtrace_sdk hvtrace_sdk_static)
  target_link_libraries(${sdk} PUBLIC hvtrace_headers PRIVATE hvtrace_records)
endforeach()
set_target_properties(hvtrace_sdk PROPERTIES OUTPUT_NAME hvtrace VERSION ${PROJECT_VERSION} SOVERSION 1)
# nodelete: its service threads outlive a dlclose.
target_link_options(hvtrace_sdk PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/sdk/exports.map LINKER:-z,nodelete)
add_library(hvtrace::sdk ALIAS hvtrace_sdk)
add_library(hvtrace::sdk_static ALIAS hvtrace_sdk_static)

hvtrace_library(hvtrace_vcpus analysis/vcpu_states.cpp USES hvtrace_records)

hvtrace_library(hvtrace_base
  base/child.cpp base/event_loop.cpp base/installation.cpp base/output_file.cpp base/text.cpp
  USES hvtrace_records PRIVATELY fmt::fmt-header-only)

hvtrace_library(hvtrace_clock clock/clock_map.cpp clock/line_fit.cpp clock/sleep_map.cpp)

hvtrace_library(hvtrace_wire wire/frame.cpp wire/frame_channel.cpp wire/messages.cpp wire/requests.cpp
  USES hvtrace_base PRIVATELY ${HVTRACE_XXHASH})

include(${PROJECT_SOURCE_DIR}/cmake/SystemCalls.cmake)
hvtrace_write_system_calls(${CMAKE_CURRENT_BINARY_DIR}/generated/system_calls.inc)
hvtrace_library(hvtrace_collector
  collector/arena_reader.cpp collector/collector.cpp collector/local_source.cpp collector/name_reaper.cpp
  collector/namespaces.cpp collector/source_socket.cpp collector/translator.cpp clock/cycle_map.cpp
  kernel/cpu_buffer.cpp kernel/device_tap.cpp kernel/early_events.cpp kernel/elf_file.cpp
  kernel/event_buffers.cpp kernel/kernel_source.cpp kernel/probe.cpp kernel/probe_spec.cpp kernel/pushdown.cpp
  kernel/selection.cpp kernel/stack_names.cpp kernel/symbols.cpp
  kernel/thread_table.cpp kernel/tracefs.cpp kernel/tracepoint.cpp kernel/tracepoint_reader.cpp
  kernel/wishes.cpp
  USES hvtrace_wire PRIVATELY hvtrace_query traceevent)
target_include_directories(hvtrace_collector PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

hvtrace_library(hvtrace_command_line base/command_line.cpp base/command_reference.cpp
  USES hvtrace_base PRIVATELY CLI11::CLI11)
target_compile_definitions(hvtrace_command_line PRIVATE HVTRACE_VERSION="${PROJECT_VERSION}")
# It runs once, and takes half as long to compile like this.
target_compile_options(hvtrace_command_line PRIVATE -O0)

include(Traces.cmake)
target_link_libraries(hvtrace_export PUBLIC hvtrace_vcpus)
include(textlog/TextLog.cmake)
