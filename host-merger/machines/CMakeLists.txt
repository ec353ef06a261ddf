hvtrace_library(hvtrace_machines agent_link.cpp allowance.cpp clock_sampler.cpp guest.cpp guest_clock.cpp machine_feed.cpp
  merger.cpp vcpu_activity.cpp
  USES hvtrace_engine hvtrace_collector)
