# The SDK links files.cpp and unix_socket.cpp alone, and needs only libc and libstdc++.
hvtrace_library(hvtrace_base child.cpp descriptor_limit.cpp device_layers.cpp installation.cpp output_file.cpp
  processes.cpp text.cpp worker.cpp caller_rights.cpp misplaced_output.cpp output_folder.cpp output_place.cpp
  APART command_line.cpp command_reference.cpp event_loop.cpp files.cpp unix_socket.cpp
  USES hvtrace_headers Threads::Threads
  PRIVATELY fmt::fmt-header-only CLI11::CLI11)
target_sources(hvtrace_base PRIVATE closer.cpp peer_socket.cpp)
# They run once, and take half as long to compile like this.
set_source_files_properties(command_line.cpp command_reference.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS HVTRACE_VERSION="${PROJECT_VERSION}")
