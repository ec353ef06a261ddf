add_executable(hvtrace agg.cpp agg_output.cpp demo.cpp doctor.cpp dump.cpp
  filter_options.cpp info.cpp list.cpp main.cpp merge.cpp progress.cpp record.cpp recording.cpp
  recording_options.cpp report.cpp serve.cpp sessions.cpp status.cpp storage_options.cpp summary.cpp
  trace_part.cpp why.cpp)
target_link_libraries(hvtrace PRIVATE
  hvtrace_analysis hvtrace_demo hvtrace_merge hvtrace_service hvtrace_why fmt::fmt nlohmann_json::nlohmann_json)

add_executable(device-probe device_probe.cpp)
target_link_libraries(device-probe PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(device-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})
add_dependencies(product device-probe)
