# `hvtrace-agent --install` writes the same two files that the package has.
set(unit_file ${PROJECT_SOURCE_DIR}/packaging/systemd/hvtrace-agent.service)
set(rule_file ${PROJECT_SOURCE_DIR}/packaging/systemd/99-hvtrace-agent.rules)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${unit_file} ${rule_file})
file(READ ${unit_file} unit)
file(READ ${rule_file} rule)
file(CONFIGURE OUTPUT generated/service_files.inc @ONLY CONTENT [[
constexpr std::string_view kUnit = R"file(@unit@)file";
constexpr std::string_view kRule = R"file(@rule@)file";
]])
set_source_files_properties(install.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_executable(hvtrace-agent agent.cpp boot.cpp host_clock.cpp install.cpp introductions.cpp listeners.cpp main.cpp
  memory_lock.cpp no_plugins.cpp outbox.cpp)
target_link_libraries(hvtrace-agent PRIVATE hvtrace_collector)
target_link_options(hvtrace-agent PRIVATE -static LINKER:--gc-sections,--wrap=dlopen $<$<CONFIG:Release>:-s>)
