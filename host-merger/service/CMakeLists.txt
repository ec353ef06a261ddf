hvtrace_library(hvtrace_service access.cpp client.cpp control.cpp server.cpp stream.cpp
  USES hvtrace_recorder)
