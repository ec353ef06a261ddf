hvtrace_library(hvtrace_service access.cpp client.cpp control.cpp dispatcher.cpp dispatcher_keepers.cpp
  foreground.cpp keeper.cpp keeper_notes.cpp metrics_file.cpp
  recorder_backend.cpp server.cpp silence.cpp stream.cpp stream_ring.cpp
  USES hvtrace_metrics hvtrace_recorder)
