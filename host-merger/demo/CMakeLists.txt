hvtrace_library(hvtrace_demo incident.cpp qemu_dsp.cpp qemu_guest.cpp
  USES hvtrace_wire
  PRIVATELY hvtrace_vm nlohmann_json::nlohmann_json)
