hvtrace_library(hvtrace_model vcpu_states.cpp
  USES hvtrace_record)
