hvtrace_library(hvtrace_model event_roles.cpp flows.cpp stacks.cpp thread_states.cpp vcpu_states.cpp
  USES hvtrace_record)
