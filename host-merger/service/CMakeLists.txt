hvtrace_library(hvtrace_service access.cpp client.cpp control.cpp foreground.cpp keeper.cpp server.cpp stream.cpp
  stream_ring.cpp
  USES hvtrace_recorder)
