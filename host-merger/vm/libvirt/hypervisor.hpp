// A connection to the libvirt daemon of this machine.
#pragma once

#include <vector>

#include "vm/vm.hpp"

namespace hvtrace::libvirt {

class Hypervisor {
 public:
  // An empty `uri` is libvirt's default, as for virsh. Throws Error, also for a daemon on another machine.
  // The Vms that it gives out must live for as long as the loop runs. `on_new` gets each wanted domain that
  // starts later, on the loop's thread.
  Hypervisor(EventLoop& loop, const std::string& uri, std::function<void(std::unique_ptr<Vm>)> on_new);
  ~Hypervisor();

  // By name, UUID or glob. Returns those that run now and were not wanted before. `name` renames one domain.
  // Throws Error if `which` is no glob and there is no such domain.
  std::vector<std::unique_ptr<Vm>> want(const std::string& which, const std::string& name);
  const std::string& uri() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace hvtrace::libvirt
