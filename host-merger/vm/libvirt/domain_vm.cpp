#include "vm/libvirt/domain_vm.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "vm/hypervisor_disks.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace::libvirt {

DomainVm::~DomainVm() {
  worker_.post([this] { undo_changes(); });
}

Task<> DomainVm::release() {
  return worker_.run([this] { undo_changes(); });
}

void DomainVm::undo_changes() {
  agent_.reset();
  if (!plugged_alias_.empty() && !unplug_channel(domain_, std::exchange(plugged_alias_, {}))) {
    warn(name_ + ": cannot remove the channel that was added (" + last_error() +
         "); the next recording tries again");
  }
  // The last domain of a connection closes it, which waits for the daemon.
  domain_.reset();
  running_ = false;
}

void DomainVm::started(Domain domain) {
  worker_.post([this, domain = std::move(domain)] {
    domain_ = domain;
    running_ = true;
    devices_.reset();
    failure_.clear();
  });
}

void DomainVm::ended() {
  worker_.post([this] { running_ = false; });
}

Task<Fd> DomainVm::dial() {
  return worker_.run([this] { return open_stream(); });
}

Fd DomainVm::open_stream() {
  if (!running_) throw Error("it is not running; start it");
  if (!failure_.empty()) throw Error(failure_);
  if (!devices_) {
    devices_ = Devices::of(domain_);
    if (devices_->channel_is_orphan()) plugged_alias_ = devices_->channel_alias;
    try {
      if (!devices_->has_channel && !devices_->vsock) {
        plugged_alias_ = plug_channel(domain_);
        devices_ = Devices::of(domain_);
      }
    } catch (const Error& error) {
      failure_ = error.what();
      throw;
    }
  }
  if (!devices_->has_channel && devices_->vsock) return dial_vsock(*devices_->vsock, wire::kAgentVsockPort);
  const bool open_to_us = ::access(devices_->channel_path.c_str(), R_OK | W_OK) == 0;
  return open_to_us ? dial_unix(devices_->channel_path) : open_channel_stream(domain_);
}

// libvirt has no call for it.
Task<Pid> DomainVm::process() {
  return worker_.run([this] {
    if (!running_) return kNoPid;
    const std::string uuid = uuid_of(domain_.get());
    const std::array<std::string_view, 2> option{"-uuid", uuid};
    return find_process([&](const std::vector<std::string_view>& arguments) {
      return std::search(arguments.begin(), arguments.end(), option.begin(), option.end()) != arguments.end();
    });
  });
}

Task<bool> DomainVm::paused() {
  return worker_.run([this] {
    int state = 0;
    virDomainGetState(domain_.get(), &state, nullptr, 0);
    return state == VIR_DOMAIN_PAUSED || state == VIR_DOMAIN_PMSUSPENDED;
  });
}

Task<std::vector<VmDisk>> DomainVm::disks(Pid process) {
  return worker_.run([this, process] {
    return running_ ? with_host_disks(Devices::of(domain_).disks, process) : std::vector<VmDisk>{};
  });
}

Task<> DomainVm::install_agent() {
  return worker_.run([this] {
    const Devices devices = Devices::of(domain_);
    agent_.emplace(domain_, !devices.has_channel && devices.vsock);
  });
}

std::string DomainVm::silence_remedy() const {
  return "; run `hvtrace-agent --install` in the guest, or add --install-agent if it has qemu-guest-agent";
}

}  // namespace hvtrace::libvirt
