// The devices of a running domain that lead to its agent, and its disks.
#pragma once

#include <optional>

#include "sources/facts/vm_facts.hpp"
#include "vm/libvirt/api.hpp"
#include "vm/transports.hpp"

namespace hvtrace::libvirt {

// A failure that says nothing of the domain, such as a time-out. The same call may succeed later.
class Unanswered : public Error {
 public:
  using Error::Error;
};

// Whether libvirt is starting, migrating, saving or copying the domain. Until that ends, a change to its
// devices waits 30 s and then fails, and so may a reading of them. This call does not wait.
bool is_occupied(const Domain& domain);

struct Devices {
  // Throws Unanswered.
  static Devices of(const Domain& domain);

  bool has_channel = false;
  std::string channel_path;  // Empty unless libvirt listens there.
  std::string channel_alias;
  std::optional<VsockCid> vsock;
  bool has_serial_controller = false;
  bool has_qemu_agent = false;
  std::vector<VmDisk> disks;  // Without their host disks.

  bool channel_is_temporary() const;
  // Whether hvtrace plugged the channel in: in this process, in one that has since died, or on another host.
  bool channel_is_ours() const;
};

// With no path, so that libvirt chooses one.
std::string channel_xml(const std::string& alias = {});
// The command that gives a domain its channel for good.
std::string add_channel_command(const Domain& domain);

// These two change the running domain alone, never its definition. They throw Unanswered, or Error if libvirt
// refuses. libvirt cannot remove a controller again.
void plug_controller(const Domain& domain);
void plug_channel(const Domain& domain);
// Removes the channel if it is ours, and the domain still runs. With `adopted`, any that hvtrace plugged in
// is ours. Throws Error.
void unplug_channel(const Domain& domain, bool adopted = false);

// Reaches the channel through the daemon, for a user who may not open its socket. Throws Error.
Fd open_channel_stream(const Domain& domain);

}  // namespace hvtrace::libvirt
