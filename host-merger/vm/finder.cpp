#include "vm/finder.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "vm/socket_vm.hpp"

namespace hvtrace {

VmAddress::VmAddress(const std::string& written) : place(written) {
  if (const size_t equals = written.find('='); equals < written.find(':')) {
    name = written.substr(0, equals);
    place = written.substr(equals + 1);
  }
  if (place.empty() || name.find('/') != std::string::npos)
    throw UsageError("'" + written +
                     "' names no VM; give [NAME=]DOMAIN, [NAME=]unix:PATH or [NAME=]vsock:CID");
}

std::string with_absolute_paths(std::string vm) {
  for (const std::string_view key : {"unix:", "vsock:", ",qmp="}) {
    const size_t found = vm.find(key);
    if (found == std::string::npos || found + key.size() == vm.size()) continue;
    const size_t start = found + key.size();
    const bool is_cid = key == "vsock:" && vm.find_first_not_of("0123456789:", start) >= vm.find(',', start);
    if (vm[start] != '/' && !is_cid) vm.insert(start, std::filesystem::current_path().string() + "/");
  }
  return vm;
}

VmFinder::VmFinder(EventLoop& loop, const VmConfig& choice, std::function<void(Vm&)> on_new) {
  std::vector<std::pair<std::string, std::string>> domains;
  for (const std::string& written : choice.addresses) {
    const auto [name, address] = VmAddress(written);
    if (auto vm = open_socket_vm(loop, name, address)) {
      vms_.push_back(std::move(vm));
    } else {
      domains.emplace_back(address, name);
    }
  }
  // Last, because opening the others runs the loop, and `on_new` must not be called before this returns.
  if (domains.empty()) return;
  hypervisor_.emplace(loop, choice.libvirt_uri, [this, on_new = std::move(on_new)](std::unique_ptr<Vm> vm) {
    Vm& added = *vms_.emplace_back(std::move(vm));
    if (on_new) on_new(added);
  });
  for (const auto& [which, name] : domains) {
    auto running = hypervisor_->want(which, name);
    if (running.empty()) absent_.push_back(which);
    std::move(running.begin(), running.end(), std::back_inserter(vms_));
  }
}

}  // namespace hvtrace
