hvtrace_library(hvtrace_record batch_builder.cpp catalog.cpp patterns.cpp schema.cpp
  USES hvtrace_clock)
