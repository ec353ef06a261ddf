#include "recorder/vm_pool.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace::service {

VmPool::Entry::Entry(EventLoop& loop, const std::string& written, const std::string& uri, bool install_agent,
                     bool is_own)
    : address(VmAddress(written).place), own(is_own), vms(loop, {{written}, uri}, install_agent) {}

bool VmPool::Entry::is_for(const std::string& written) const { return VmAddress(written).place == address; }

VmPool::VmPool(EventLoop& loop, const VmConfig& own, bool install_agent)
    : loop_(loop), libvirt_uri_(own.libvirt_uri) {
  for (const std::string& written : own.addresses)
    entries_.emplace_back(loop, written, own.libvirt_uri, install_agent, true);
}

bool VmPool::has_guest(const std::string& name) const {
  const auto is_it = [&](const Guest& guest) { return guest.name() == name; };
  return std::any_of(merger_->guests().begin(), merger_->guests().end(), is_it);
}

// Globs may overlap, and the first to find a domain keeps it. A name that is chosen twice is a mistake.
void VmPool::join(Entry& entry) {
  const bool is_glob = entry.address.find_first_of("*?[") != std::string::npos;
  entry.vms.join(*merger_, [this, is_glob](const std::string& name) { return is_glob && has_guest(name); });
}

void VmPool::join(Merger& merger) {
  merger_ = &merger;
  for (Entry& entry : entries_) join(entry);
}

void VmPool::add(const SessionConfig& wish) {
  for (const std::string& written : wish.vms) {
    const auto is_it = [&](const Entry& entry) { return entry.is_for(written); };
    const auto known = std::find_if(entries_.begin(), entries_.end(), is_it);
    const VmAddress address(written);
    if (known != entries_.end()) {
      if (!address.name.empty() && !known->vms.has(address.name))
        warn("the service is linked to '" + address.place + "' already, and keeps its name for it");
    } else if (!address.name.empty() || !has_guest(address.place)) {
      const std::string& uri = wish.libvirt_uri.empty() ? libvirt_uri_ : wish.libvirt_uri;
      try {
        join(entries_.emplace_back(loop_, written, uri, wish.install_agent, false));
      } catch (const Error&) {
        if (!entries_.empty() && entries_.back().is_for(written)) {
          entries_.back().vms.leave();
          entries_.pop_back();
        }
        // A glob may be meant for guests that are not libvirt's.
        const auto matches = [&](const Guest& guest) { return covers({written}, guest.name()); };
        if (std::none_of(merger_->guests().begin(), merger_->guests().end(), matches)) throw;
      }
    }
  }
}

bool VmPool::covers(const std::vector<std::string>& vms, const std::string& guest) const {
  const auto has_it = [&](const Entry& entry) {
    const auto asks = [&](const std::string& written) { return entry.is_for(written); };
    return (vms.empty() ? entry.own : std::any_of(vms.begin(), vms.end(), asks)) && entry.vms.has(guest);
  };
  const auto names_it = [&](const std::string& written) {
    return ::fnmatch(written.c_str(), guest.c_str(), 0) == 0;
  };
  return std::any_of(entries_.begin(), entries_.end(), has_it) ||
         std::any_of(vms.begin(), vms.end(), names_it);
}

bool VmPool::is_needed(const Entry& entry, const SessionConfig& wish) const {
  const std::vector<std::string> names = entry.vms.names();
  const auto asks = [&](const std::string& written) { return entry.is_for(written); };
  const auto covered = [&](const std::string& name) { return covers(wish.vms, name); };
  return std::any_of(wish.vms.begin(), wish.vms.end(), asks) ||
         std::any_of(names.begin(), names.end(), covered);
}

void VmPool::await(const SessionConfig& wish, const std::function<void()>& check_interrupt) {
  // One patience for all of them.
  const Nanos began = absolute_now();
  for (Entry& entry : entries_) {
    if (is_needed(entry, wish)) entry.vms.await(began, !wish.vms.empty(), check_interrupt);
  }
}

void VmPool::keep_only(const std::vector<const SessionConfig*>& wishes) {
  entries_.remove_if([&](Entry& entry) {
    const auto needs = [&](const SessionConfig* wish) { return is_needed(entry, *wish); };
    if (entry.own || std::any_of(wishes.begin(), wishes.end(), needs)) return false;
    entry.vms.leave();
    return true;
  });
}

void VmPool::release() {
  for (Entry& entry : entries_) entry.vms.release();
}

}  // namespace hvtrace::service
