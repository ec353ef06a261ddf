hvtrace_library(hvtrace_merge
  merge/absolute_clock_sink.cpp merge/clock_tree.cpp merge/engine.cpp merge/interleaver.cpp
  merge/normalizer.cpp merge/run.cpp
  USES hvtrace_clock hvtrace_records)

hvtrace_library(hvtrace_session
  session/agent_link.cpp session/guest.cpp session/machine_feed.cpp session/session.cpp
  vm/address.cpp
  USES hvtrace_merge hvtrace_collector)

hvtrace_library(hvtrace_qemu demo/qemu_guest.cpp USES hvtrace_base)

add_executable(hvtrace
  cli/demo.cpp cli/dsp_options.cpp cli/info.cpp cli/list.cpp cli/main.cpp cli/record.cpp cli/recording.cpp
  cli/summary.cpp)
target_link_libraries(hvtrace PRIVATE
  hvtrace_command_line hvtrace_export hvtrace_qemu hvtrace_session fmt::fmt nlohmann_json::nlohmann_json)

include(FileCommands.cmake)
