hvtrace_library(hvtrace_why account.cpp caveats.cpp census.cpp culprits.cpp device_lines.cpp explain.cpp
  inquiry.cpp json.cpp overview.cpp ranking.cpp starvation.cpp subjects.cpp survey.cpp text.cpp timeline.cpp
  timeline_builder.cpp verdict.cpp walk_channels.cpp walk_devices.cpp walk_disks.cpp walk_threads.cpp walk_vcpus.cpp walker.cpp
  USES hvtrace_file hvtrace_query
  PRIVATELY fmt::fmt nlohmann_json::nlohmann_json)
