hvtrace_library(hvtrace_merge
  merge/absolute_clock_sink.cpp merge/clock_tree.cpp merge/engine.cpp merge/interleaver.cpp
  merge/marker_queue.cpp merge/normalizer.cpp merge/run.cpp
  USES hvtrace_clock hvtrace_records)

hvtrace_library(hvtrace_session
  session/agent_link.cpp session/allowance.cpp session/guest.cpp session/guest_clock.cpp session/machine_feed.cpp
  session/session.cpp session/vcpu_activity.cpp
  USES hvtrace_merge hvtrace_collector hvtrace_command_line)

hvtrace_library(hvtrace_vm
  vm/attachments.cpp vm/finder.cpp vm/hypervisor_process.cpp vm/qmp.cpp vm/socket_vm.cpp vm/transports.cpp
  USES hvtrace_session hvtrace_command_line PRIVATELY nlohmann_json::nlohmann_json)
hvtrace_optional_sources(hvtrace_vm LIBVIRT
  vm/libvirt/channel_stream.cpp vm/libvirt/devices.cpp vm/libvirt/domain_vm.cpp vm/libvirt/hypervisor.cpp
  vm/libvirt/qemu_agent.cpp
  OTHERWISE vm/libvirt/absent.cpp USES PkgConfig::libvirt pugixml::pugixml ${HVTRACE_B64})

hvtrace_library(hvtrace_modes modes/excerpt.cpp modes/flight_recorder.cpp modes/guarded_outputs.cpp
  modes/rotation.cpp modes/storage.cpp
  USES hvtrace_command_line hvtrace_export hvtrace_query)

hvtrace_library(hvtrace_service
  service/access.cpp service/choice.cpp service/client.cpp service/control.cpp service/hub.cpp service/server.cpp
  service/stream.cpp service/view.cpp service/vm_pool.cpp
  USES hvtrace_vm hvtrace_file)

add_executable(opencl-probe cli/opencl_probe.cpp)
target_link_libraries(opencl-probe PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(opencl-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})
add_dependencies(product opencl-probe)

hvtrace_library(hvtrace_qemu demo/qemu_dsp.cpp demo/qemu_guest.cpp USES hvtrace_base)

add_executable(hvtrace
  cli/demo.cpp cli/doctor.cpp cli/dsp_options.cpp cli/info.cpp cli/list.cpp cli/main.cpp cli/record.cpp cli/recording.cpp
  cli/filter_options.cpp cli/feed.cpp cli/keeper.cpp cli/recording_options.cpp cli/serve.cpp cli/sessions.cpp cli/status.cpp
  cli/storage_options.cpp cli/summary.cpp)
target_link_libraries(hvtrace PRIVATE
  hvtrace_command_line hvtrace_modes hvtrace_qemu hvtrace_service fmt::fmt nlohmann_json::nlohmann_json)

include(FileCommands.cmake)
