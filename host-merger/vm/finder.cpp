#include "vm/finder.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "vm/bare_vm.hpp"
#include "vm/socket_vm.hpp"

namespace hvtrace {

VmAddress::VmAddress(const std::string& written) : place(written) {
  if (const size_t equals = written.find('='); equals < written.find(':')) {
    name = written.substr(0, equals);
    place = written.substr(equals + 1);
  }
  if (place.empty() || name.find('/') != std::string::npos)
    throw UsageError("'" + written +
                     "' names no VM; give [NAME=]DOMAIN, [NAME=]unix:PATH, [NAME=]vsock:CID, [NAME=]pid:N or "
                     "[NAME=]qmp:PATH");
}

std::string with_absolute_paths(std::string vm) {
  for (const std::string_view key : {"unix:", "vsock:", "qmp:", ",qmp="}) {
    const size_t found = vm.find(key);
    // An address has its kind before its first colon.
    if (key.ends_with(':') && found + key.size() - 1 != vm.find(':')) continue;
    if (found == std::string::npos || found + key.size() == vm.size()) continue;
    const size_t start = found + key.size();
    const bool is_cid = key == "vsock:" && vm.find_first_not_of("0123456789:", start) >= vm.find(',', start);
    if (vm[start] != '/' && !is_cid) vm.insert(start, std::filesystem::current_path().string() + "/");
  }
  return vm;
}

Task<> VmFinder::find(VmConfig config) {
  std::vector<VmAddress> domains;
  for (const std::string& written : config.addresses) {
    const VmAddress address(written);
    std::unique_ptr<Vm> vm = co_await open_socket_vm(loop_, address.name, address.place);
    if (!vm) vm = co_await open_bare_vm(loop_, address.name, address.place);
    if (vm) {
      vms_.push_back(std::move(vm));
    } else {
      domains.push_back(address);
    }
  }
  if (domains.empty()) co_return;
  hypervisor_.emplace(loop_, [this](std::unique_ptr<Vm> vm) {
    Vm& added = *vms_.emplace_back(std::move(vm));
    if (on_new_) on_new_(added);
  });
  co_await hypervisor_->connect(config.libvirt_uri);
  for (const VmAddress& domain : domains) {
    std::vector<std::unique_ptr<Vm>> running = co_await hypervisor_->want(domain.place, domain.name);
    if (running.empty()) absent_.push_back(domain.place);
    std::move(running.begin(), running.end(), std::back_inserter(vms_));
  }
}

Task<> VmFinder::release() {
  if (hypervisor_) co_await hypervisor_->disconnect();
  for (const auto& vm : vms_) co_await vm->release();
}

}  // namespace hvtrace
