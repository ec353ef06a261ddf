// The devices of a running domain that lead to its agent, and its disks.
#pragma once

#include <optional>

#include "sources/facts/vm_facts.hpp"
#include "vm/libvirt/api.hpp"
#include "vm/transports.hpp"

namespace hvtrace::libvirt {

struct Devices {
  static Devices of(const Domain& domain);

  bool has_channel = false;
  std::string channel_path;  // Empty unless libvirt listens there.
  std::string channel_alias;
  std::optional<VsockCid> vsock;
  bool has_serial_controller = false;
  bool has_qemu_agent = false;
  std::vector<VmDisk> disks;  // Without their host disks.

  // Whether hvtrace plugged the channel in, in a process that has since died.
  bool channel_is_orphan() const;
};

// With no path, so that libvirt chooses one.
std::string channel_xml(const std::string& alias = {});
// The command that gives a domain its channel for good.
std::string add_channel_command(const Domain& domain);

// Changes the running domain alone, never its definition. Returns the alias. Throws Error.
std::string plug_channel(const Domain& domain);
// False if the domain runs and still has it.
bool unplug_channel(const Domain& domain, const std::string& alias);

// Reaches the channel through the daemon, for a user who may not open its socket. Throws Error.
Fd open_channel_stream(const Domain& domain);

}  // namespace hvtrace::libvirt
