hvtrace_library(hvtrace_record catalog.cpp patterns.cpp schema.cpp
  USES hvtrace_clock)
