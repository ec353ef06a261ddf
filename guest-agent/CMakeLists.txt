add_executable(hvtrace-agent agent.cpp boot.cpp install.cpp listeners.cpp main.cpp)
target_link_libraries(hvtrace-agent PRIVATE hvtrace_collector hvtrace_command_line)
target_link_options(hvtrace-agent PRIVATE -static LINKER:--gc-sections $<$<CONFIG:Release>:-s>)
