#pragma once

#include "base/command_line.hpp"
#include "vm/finder.hpp"

namespace hvtrace::cli {

inline Command& add_vm_options(Command& command, std::vector<std::string>& vms, std::string& uri) {
  return command
      .option("--vm", "[NAME=]VM", vms,
              "A libvirt domain's name, UUID or glob; unix:PATH; vsock:CID[:PORT]; or, with no agent, pid:N "
              "or qmp:PATH")
      .option("-c,--connect", "URI", uri, "Which libvirt, as for virsh");
}

// For `start` and `serve`. `record` has one more choice.
inline Command& add_sync_option(Command& command, std::string& sync) {
  return command.choice("--sync", "auto|precise", sync, "precise samples guests' clocks densely [auto]");
}

}  // namespace hvtrace::cli
