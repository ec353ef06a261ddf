// A connection to the libvirt daemon of this machine.
#pragma once

#include <vector>

#include "vm/vm.hpp"

namespace hvtrace::libvirt {

// Only the loop's thread calls it. All that waits for the daemon runs on a worker.
class Hypervisor {
 public:
  // The Vms that it gives out must live for as long as it does. `on_new` gets each wanted domain that starts
  // later.
  Hypervisor(EventLoop& loop, std::function<void(std::unique_ptr<Vm>)> on_new);
  ~Hypervisor();

  // An empty `uri` is libvirt's default, as for virsh. Gives the URI as libvirt has it. Throws Error, also
  // for a daemon on another machine.
  Task<std::string> connect(const std::string& uri);
  // By name, UUID or glob. Gives those that run now and were not wanted before. `name` renames one domain.
  // Throws Error if `which` is no glob and there is no such domain.
  Task<std::vector<std::unique_ptr<Vm>>> want(const std::string& which, const std::string& name);
  // No event comes after this call. Without it the destructor disconnects, and blocks.
  Task<> disconnect();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace hvtrace::libvirt
