hvtrace_library(hvtrace_facts cgroup_watch.cpp disks.cpp fact_source.cpp fact_writer.cpp mounts.cpp
  quota_sampler.cpp
  USES hvtrace_wire)
