// Stands in for this folder in a build without libvirt. No Hypervisor can be made.
#include "base/installation.hpp"
#include "vm/libvirt/hypervisor.hpp"

namespace hvtrace::libvirt {
namespace {

[[noreturn]] void refuse() { throw_built_without("libvirt", "libvirt-dev libpugixml-dev libb64-dev"); }

}  // namespace

Hypervisor::Hypervisor(EventLoop& /*loop*/,
                       // NOLINTNEXTLINE(performance-unnecessary-value-param)
                       std::function<void(std::unique_ptr<Vm>)> /*on_new*/) {
  refuse();
}
Hypervisor::~Hypervisor() = default;

Task<std::string> Hypervisor::connect(const std::string& /*uri*/) { refuse(); }
Task<std::vector<std::unique_ptr<Vm>>> Hypervisor::want(const std::string& /*which*/,
                                                        const std::string& /*name*/) {
  refuse();
}
Task<> Hypervisor::disconnect() { refuse(); }

}  // namespace hvtrace::libvirt
