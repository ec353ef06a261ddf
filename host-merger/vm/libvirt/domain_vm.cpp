#include "vm/libvirt/domain_vm.hpp"

#include <algorithm>
#include <array>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "vm/hypervisor_disks.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace::libvirt {
namespace {

// The link dials ten times a second while it has no stream, and others may add or remove a channel meanwhile.
constexpr Nanos kDevicesLifetime = 3s;

}  // namespace

DomainVm::~DomainVm() {
  worker_.post([this] { undo_changes(); });
}

Task<> DomainVm::release() {
  return worker_.run([this] { undo_changes(); });
}

void DomainVm::undo_changes() {
  agent_.reset();
  try {
    // During the migration the channel is still the other host's.
    const bool adopted = std::exchange(migrated_, false) && !is_occupied(domain_);
    if (std::exchange(plugged_, false) || adopted) unplug_channel(domain_, adopted);
  } catch (const Error& error) {
    warn(name_ + ": cannot remove the channel that was added (" + error.what() +
         "); the next recording tries again");
  }
  // The last domain of a connection closes it, which waits for the daemon.
  domain_.reset();
  running_ = false;
}

void DomainVm::started(Domain domain) {
  uuid_ = uuid_of(domain.get());
  worker_.post([this, domain = std::move(domain)] {
    domain_ = domain;
    running_ = true;
    process_ = kNoPid;
    devices_.reset();
    refusal_.clear();
  });
}

void DomainVm::ended() {
  worker_.post([this] { running_ = migrated_ = false; });
}

void DomainVm::adopt_channel() {
  worker_.post([this] { migrated_ = true; });
}

Task<Fd> DomainVm::dial() {
  return worker_.run([this] { return open_stream(); });
}

// Only a refusal is remembered. After any other failure the next dial asks again.
void DomainVm::find_or_plug_channel() {
  if (is_occupied(domain_)) {
    if (devices_) return;
    throw Error("libvirt is still starting, migrating or saving it; wait for that to end");
  }
  devices_.reset();
  Devices devices = Devices::of(domain_);
  // What a killed recording has left is ours to remove.
  plugged_ |= devices.channel_is_ours();
  if (!devices.has_channel && !devices.vsock && refusal_.empty()) {
    try {
      if (!devices.has_serial_controller) {
        plug_controller(domain_);
        warn(name_ +
             ": it was given a virtio-serial controller, which libvirt cannot remove until it is shut down");
      }
      plug_channel(domain_);
      plugged_ = true;
    } catch (const Unanswered&) {
      throw;
    } catch (const Error& error) {
      refusal_ = error.what();
    }
    devices = Devices::of(domain_);
  }
  if (devices.has_channel || devices.vsock) refusal_.clear();
  devices_ = std::move(devices);
  devices_read_ = absolute_now();
}

Fd DomainVm::open_stream() {
  if (!running_) throw Error("it is not running; start it");
  if (!devices_ || absolute_now() > devices_read_ + kDevicesLifetime) find_or_plug_channel();
  if (!refusal_.empty()) throw Error(refusal_);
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
    const auto has_uuid = [&](const std::vector<std::string_view>& arguments) {
      return std::search(arguments.begin(), arguments.end(), option.begin(), option.end()) != arguments.end();
    };
    // Another daemon of this machine may have the same UUID, as in a migration between the two. The folder of
    // a domain's key has its id. If that is the same too, the process is unknown until one of them ends.
    const std::string folder = "/domain-" + std::to_string(virDomainGetID(domain_.get())) + "-";
    const auto in_folder = [&](std::string_view argument) { return argument.find(folder) != argument.npos; };
    const std::vector<Pid> sure = find_processes([&](const std::vector<std::string_view>& arguments) {
      return has_uuid(arguments) && std::any_of(arguments.begin(), arguments.end(), in_folder);
    });
    // QEMU ends before libvirt says so, and the one that is then left is the other daemon's.
    if (process_ != kNoPid) return std::ranges::count(sure, process_) > 0 ? process_ : kNoPid;
    if (sure.size() == 1) return process_ = sure.front();
    const std::vector<Pid> found = find_processes(has_uuid);
    return found.size() == 1 && !migrated_ ? found.front() : kNoPid;
  });
}

Task<bool> DomainVm::paused() {
  return worker_.run([this] {
    int state = 0;
    virDomainGetState(domain_.get(), &state, nullptr, 0);
    return state == VIR_DOMAIN_PAUSED || state == VIR_DOMAIN_PMSUSPENDED;
  });
}

Task<bool> DomainVm::migrating() {
  return worker_.run([this] {
    int state = 0;
    int reason = 0;
    virDomainGetState(domain_.get(), &state, &reason, 0);
    return state == VIR_DOMAIN_PAUSED && reason == VIR_DOMAIN_PAUSED_MIGRATION;
  });
}

Task<std::vector<VmDisk>> DomainVm::disks(Pid process) {
  return worker_.run([this, process] {
    if (!running_) return std::vector<VmDisk>{};
    try {
      if (!is_occupied(domain_)) disks_ = with_host_disks(Devices::of(domain_).disks, process);
    } catch (const Unanswered&) {
      // The last answer stands until the next.
    }
    return disks_;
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
