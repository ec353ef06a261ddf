hvtrace_library(hvtrace_export chrome_sink.cpp ctf/trace.cpp ctf_sink.cpp filter_sink.cpp folded_sink.cpp
  fxt_sink.cpp json_text.cpp outputs.cpp perfetto/call_stacks.cpp perfetto/compact_sched.cpp
  perfetto/ftrace_messages.cpp perfetto/kernel_events.cpp perfetto/kernel_slices.cpp perfetto/native_events.cpp
  perfetto/packed_file.cpp perfetto/track_events.cpp perfetto/tracks.cpp perfetto_sink.cpp rows.cpp text_sink.cpp
  thread_sink.cpp
  USES hvtrace_file
  PRIVATELY ${HVTRACE_LIBDEFLATE})
