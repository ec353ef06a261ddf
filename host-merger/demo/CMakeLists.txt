hvtrace_library(hvtrace_demo qemu_dsp.cpp qemu_guest.cpp
  USES hvtrace_wire)
