#include "recorder/vm_pool.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace {

VmPool::Entry::Entry(EventLoop& loop, const std::string& written, bool install_agent, bool is_own)
    : address(VmAddress(written).place), own(is_own), vms(loop, install_agent) {}

bool VmPool::Entry::is_for(const std::string& written) const { return VmAddress(written).place == address; }

VmPool::VmPool(EventLoop& loop, Merger& merger)
    : loop_(loop), merger_(merger), reaping_(loop.spawn(reap())) {}

VmPool::~VmPool() {
  for (const auto& entry : entries_) {
    entry->work = {};
    entry->vms.leave();
  }
}

Task<> VmPool::reap() {
  const auto has_left = [](const auto& entry) { return !entry->work.running(); };
  for (;;) {
    co_await loop_.until([&] { return std::any_of(leaving_.begin(), leaving_.end(), has_left); });
    leaving_.remove_if(has_left);
  }
}

Task<> VmPool::find(Entry& entry, VmConfig config) {
  try {
    // The same VM may be among those that are leaving, and its channel is about to be removed.
    co_await loop_.until([this] { return leaving_.empty(); });
    co_await entry.vms.find(config);
    // Globs may overlap, and the first to find a domain keeps it. A name that is chosen twice is a mistake.
    const bool is_glob = entry.address.find_first_of("*?[") != std::string::npos;
    entry.vms.join(merger_, [this, is_glob](const std::string& name) {
      return is_glob && merger_.find_guest(name) != nullptr;
    });
  } catch (const Error&) {
    entry.failure = std::current_exception();
    entry.vms.leave();
  }
}

std::shared_ptr<VmPool::Entry> VmPool::open(const std::string& written, const std::string& uri,
                                            bool install_agent, bool is_own) {
  auto entry = std::make_shared<Entry>(loop_, written, install_agent, is_own);
  entries_.push_back(entry);
  entry->work = loop_.spawn(find(*entry, {{written}, uri}));
  return entry;
}

Task<> VmPool::add_own(const VmConfig& config, bool install_agent) {
  libvirt_uri_ = config.libvirt_uri;
  for (const std::string& written : config.addresses) {
    const std::shared_ptr<Entry> entry = open(written, libvirt_uri_, install_agent, true);
    co_await loop_.until([&] { return !entry->work.running(); });
    if (entry->failure) std::rethrow_exception(entry->failure);
  }
}

Task<> VmPool::add(const SessionConfig& config) {
  for (const std::string& written : config.vms) {
    const VmAddress address(written);
    const auto is_it = [&](const auto& entry) { return entry->is_for(written) && !entry->failure; };
    const auto known = std::find_if(entries_.begin(), entries_.end(), is_it);
    if (known == entries_.end() && address.name.empty() && merger_.find_guest(address.place) != nullptr)
      continue;
    const std::string& uri = config.libvirt_uri.empty() ? libvirt_uri_ : config.libvirt_uri;
    const bool is_new = known == entries_.end();
    const std::shared_ptr<Entry> entry = is_new ? open(written, uri, config.install_agent, false) : *known;
    co_await loop_.until([&] { return !entry->work.running(); });
    // A glob that libvirt cannot serve may be meant for guests that are not libvirt's.
    if (entry->failure && guests_of({written}).empty()) std::rethrow_exception(entry->failure);
    if (!is_new && !address.name.empty() && !entry->vms.has(address.name))
      warn("the service is linked to '" + address.place + "' already, and keeps its name for it");
  }
}

bool VmPool::covers(const std::vector<std::string>& vms, const std::string& guest) const {
  const auto has_it = [&](const auto& entry) {
    const auto asks = [&](const std::string& written) { return entry->is_for(written); };
    return (vms.empty() ? entry->own : std::any_of(vms.begin(), vms.end(), asks)) && !entry->failure &&
           entry->vms.has(guest);
  };
  const auto names_it = [&](const std::string& written) {
    return ::fnmatch(written.c_str(), guest.c_str(), 0) == 0;
  };
  return std::any_of(entries_.begin(), entries_.end(), has_it) ||
         std::any_of(vms.begin(), vms.end(), names_it);
}

bool VmPool::is_needed(const Entry& entry, const SessionConfig& config) const {
  const std::vector<std::string> names = entry.vms.names();
  const auto asks = [&](const std::string& written) { return entry.is_for(written); };
  const auto covered = [&](const std::string& name) { return covers(config.vms, name); };
  return std::any_of(config.vms.begin(), config.vms.end(), asks) ||
         std::any_of(names.begin(), names.end(), covered);
}

std::vector<std::string> VmPool::guests_of(const std::vector<std::string>& vms) const {
  std::vector<std::string> names;
  for (const Guest& guest : merger_.guests()) {
    if (covers(vms, guest.name())) names.push_back(guest.name());
  }
  return names;
}

// The guest that the error is about, if nothing is known against it but its silence.
const Guest* VmPool::slow_guest(const Entry& entry, const SessionConfig& config,
                                std::string_view error) const {
  for (const std::string& name : entry.vms.names()) {
    Guest* guest = merger_.find_guest(name);
    if (guest == nullptr || !error.starts_with(name + ": ")) continue;
    if (guest->attached() || (guest->link().problem().empty() && !config.install_agent)) return guest;
  }
  return nullptr;
}

Task<VmPool::SlowGuests> VmPool::await(const SessionConfig& config) {
  // All of them share one time limit.
  const Nanos began = absolute_now();
  const Entries entries = entries_;
  SlowGuests slow;
  for (const auto& entry : entries) {
    if (!is_needed(*entry, config)) continue;
    Task<> waiting = entry->vms.await(began, !config.vms.empty());
    try {
      co_await waiting;
    } catch (const Error& error) {
      const Guest* guest = slow_guest(*entry, config, error.what());
      if (guest == nullptr) throw;
      slow[guest->name()] = error.what();
    }
  }
  co_return slow;
}

void VmPool::let_go_unless(const std::function<bool(const Entry&)>& stays) {
  entries_.remove_if([&](const std::shared_ptr<Entry>& entry) {
    if (stays(*entry)) return false;
    entry->work = {};
    entry->vms.leave();
    entry->work = loop_.spawn(entry->vms.release());
    leaving_.push_back(entry);
    return true;
  });
}

void VmPool::keep_only(const std::vector<const SessionConfig*>& configs) {
  let_go_unless([&](const Entry& entry) {
    const auto needs = [&](const SessionConfig* config) { return is_needed(entry, *config); };
    return !entry.failure && (entry.own || std::any_of(configs.begin(), configs.end(), needs));
  });
}

Task<> VmPool::release() {
  let_go_unless([](const Entry&) { return false; });
  co_await loop_.until([this] { return leaving_.empty(); });
}

}  // namespace hvtrace
