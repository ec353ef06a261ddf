hvtrace_library(hvtrace_service access.cpp client.cpp control.cpp foreground.cpp keeper.cpp server.cpp stream.cpp
  USES hvtrace_recorder)
