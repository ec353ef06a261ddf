hvtrace_library(hvtrace_clock clock_map.cpp cycle_map.cpp line_fit.cpp sleep_map.cpp
  APART tick_extender.cpp
  USES hvtrace_base)
