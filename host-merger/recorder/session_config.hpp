// What a session asks of a recorder, and what a recorder tells of its machines. Both travel in the service's
// messages, so they grow only at their ends.
#pragma once

#include "wire/messages.hpp"

namespace hvtrace {

struct SessionConfig {
  wire::Start sources;
  std::vector<std::string> vms{};  // Empty for those that the service was started with.
  std::string libvirt_uri{};
  bool install_agent = false;
  bool absolute_clock = false;
  bool drop_late = false;
  Nanos max_delay = 2s;
  bool precise_sync = false;

  // Whether it may see kernels and guests, and not only one user's programs.
  bool privileged() const { return sources.users.empty(); }

  static void members(auto& self, auto&& visit) {
    visit(self.sources, self.vms, self.libvirt_uri, self.install_agent, self.absolute_clock, self.drop_late,
          self.max_delay, self.precise_sync);
  }
};

struct MachineStatus {
  std::string name;
  std::string state;
  uint64_t sources = 0;

  static void members(auto& self, auto&& visit) { visit(self.name, self.state, self.sources); }
};

}  // namespace hvtrace
