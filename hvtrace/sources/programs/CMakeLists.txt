hvtrace_library(hvtrace_programs arena_reader.cpp local_source.cpp namespaces.cpp program_config.cpp
  program_source.cpp refusal_log.cpp socket_set.cpp source_socket.cpp translator.cpp
  USES hvtrace_ring hvtrace_wire)
