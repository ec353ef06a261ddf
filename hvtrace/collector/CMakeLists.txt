hvtrace_library(hvtrace_collector collector.cpp name_reaper.cpp request_rules.cpp
  USES hvtrace_facts hvtrace_kernel hvtrace_profile hvtrace_programs)
