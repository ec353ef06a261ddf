hvtrace_library(hvtrace_export chrome_sink.cpp ctf_sink.cpp filter_sink.cpp folded_sink.cpp fxt_sink.cpp
  json_text.cpp outputs.cpp perfetto/kernel_events.cpp perfetto/track_events.cpp perfetto/tracks.cpp
  perfetto_sink.cpp rows.cpp text_sink.cpp thread_sink.cpp
  USES hvtrace_file)
