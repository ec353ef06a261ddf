hvtrace_library(hvtrace_wire frame.cpp frame_channel.cpp messages.cpp requests.cpp
  APART local_messages.cpp
  USES hvtrace_record
  PRIVATELY ${HVTRACE_XXHASH})
