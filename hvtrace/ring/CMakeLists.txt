hvtrace_library(hvtrace_ring arena.cpp ring_reader.cpp
  USES hvtrace_record)
