#include "vm/finder.hpp"

#include "base/error.hpp"
#include "vm/socket_vm.hpp"

namespace hvtrace {

VmFinder::VmFinder(EventLoop& loop, const VmChoice& choice, std::function<void(Vm&)> on_new) {
  std::vector<std::pair<std::string, std::string>> domains;
  for (const std::string& written : choice.addresses) {
    const size_t equals = written.find('=');
    const bool named = equals < written.find(':');
    const std::string name = named ? written.substr(0, equals) : "";
    const std::string address = named ? written.substr(equals + 1) : written;
    if (address.empty() || name.find('/') != std::string::npos) {
      throw UsageError("'" + written +
                       "' names no VM; give [NAME=]DOMAIN, [NAME=]unix:PATH or [NAME=]vsock:CID");
    }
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
