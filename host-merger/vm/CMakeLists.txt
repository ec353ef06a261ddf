hvtrace_library(hvtrace_vm attachments.cpp bare_vm.cpp finder.cpp hypervisor_disks.cpp hypervisor_process.cpp
  qmp.cpp socket_owner.cpp socket_vm.cpp transports.cpp
  USES hvtrace_machines
  PRIVATELY nlohmann_json::nlohmann_json)
hvtrace_optional_sources(hvtrace_vm LIBVIRT
  libvirt/channel_stream.cpp libvirt/devices.cpp libvirt/domain_vm.cpp libvirt/hypervisor.cpp libvirt/qemu_agent.cpp
  OTHERWISE libvirt/absent.cpp USES pugixml::pugixml ${HVTRACE_B64} ${CMAKE_DL_LIBS})
# libvirt is loaded on first use, so only its headers are needed here.
target_include_directories(hvtrace_vm SYSTEM PRIVATE ${libvirt_INCLUDE_DIRS})
