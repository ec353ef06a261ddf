hvtrace_library(hvtrace_export chrome_sink.cpp ctf/trace.cpp ctf_sink.cpp filter_sink.cpp folded_sink.cpp
  fxt_sink.cpp json_text.cpp outputs.cpp parquet/dictionary.cpp parquet/encoder.cpp parquet/host_names.cpp
  parquet/table.cpp parquet_sink.cpp perfetto/call_stacks.cpp perfetto/compact_sched.cpp
  perfetto/ftrace_messages.cpp perfetto/kernel_events.cpp perfetto/kernel_slices.cpp perfetto/native_events.cpp
  perfetto/packed_file.cpp perfetto/track_events.cpp perfetto/tracks.cpp perfetto_sink.cpp rows.cpp text_sink.cpp
  thread_sink.cpp
  USES hvtrace_file
  PRIVATELY ${HVTRACE_LIBDEFLATE})

if(HVTRACE_HAS_PARQUET)
  add_executable(hvtrace-parquet parquet/main.cpp)
  target_include_directories(hvtrace-parquet PRIVATE ${HVTRACE_INCLUDE_ROOT})
  target_link_libraries(hvtrace-parquet PRIVATE parquet)
  cmake_path(GET HVTRACE_LIBPARQUET PARENT_PATH arrow_folder)
  set_target_properties(hvtrace-parquet PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR} INSTALL_RPATH ${arrow_folder})
  add_dependencies(product hvtrace-parquet)
endif()
