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
  // Its client reads a StartReport. Otherwise a start waits for every guest, and fails without one.
  bool takes_start_report = false;
  Nanos duration = kNever;  // If the start takes longer than this, the trace has only its first part.

  // Whether it may see kernels and guests, and not only one user's programs.
  bool privileged() const { return sources.users.empty(); }

  static void members(auto& self, auto&& visit) {
    visit(self.sources, self.vms, self.libvirt_uri, self.install_agent, self.absolute_clock, self.drop_late,
          self.max_delay, self.precise_sync, self.takes_start_report, self.duration);
  }
};

// How a session's start has gone. It is made when the start returns, and again whenever it changes.
struct StartReport {
  Nanos elapsed{};      // How much of the session's duration had passed when the start returned.
  bool settled = true;  // Otherwise a guest has yet to join, and `failure` depends on whether it does.
  // The session runs all the same, but its command must end with this error.
  std::string failure{};
  std::vector<std::string> notes{};  // About guests that joined late or never. They come at the end.

  bool operator==(const StartReport&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.elapsed, self.settled, self.failure, self.notes);
  }
};

struct MachineStatus {
  std::string name;
  std::string state;
  uint64_t sources = 0;

  static void members(auto& self, auto&& visit) { visit(self.name, self.state, self.sources); }
};

}  // namespace hvtrace
