#include "vm/libvirt/domain_vm.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace::libvirt {

DomainVm::~DomainVm() {
  agent_.reset();
  if (plugged_alias_.empty() || unplug_channel(domain_, plugged_alias_)) return;
  warn(name_ + ": cannot remove the channel that was added (" + last_error() +
       "); the next recording tries again");
}

void DomainVm::started(Domain domain) {
  const std::lock_guard lock(domain_mutex_);
  domain_ = std::move(domain);
  running_ = true;
  devices_.reset();
  failure_.clear();
}

Fd DomainVm::dial() {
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
Pid DomainVm::process() {
  if (!running_) return kNoPid;
  const std::string uuid = uuid_of(domain_.get());
  const std::array<std::string_view, 2> option{"-uuid", uuid};
  return find_process([&](const std::vector<std::string_view>& arguments) {
    return std::search(arguments.begin(), arguments.end(), option.begin(), option.end()) != arguments.end();
  });
}

bool DomainVm::paused() {
  int state = 0;
  virDomainGetState(domain_.get(), &state, nullptr, 0);
  return state == VIR_DOMAIN_PAUSED || state == VIR_DOMAIN_PMSUSPENDED;
}

void DomainVm::install_agent() {
  std::unique_lock lock(domain_mutex_);
  const Domain domain = domain_;
  lock.unlock();
  const Devices devices = Devices::of(domain);
  agent_.emplace(domain, !devices.has_channel && devices.vsock);
}

std::string DomainVm::silence_remedy() const {
  return "; run `hvtrace-agent --install` in the guest, or add --install-agent if it has qemu-guest-agent";
}

}  // namespace hvtrace::libvirt
