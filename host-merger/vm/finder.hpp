// Turns what a user gave as --vm into VMs.
#pragma once

#include <vector>

#include "vm/libvirt/hypervisor.hpp"

namespace hvtrace {

struct VmConfig {
  std::vector<std::string> addresses;  // Each [NAME=]VM.
  std::string libvirt_uri;
};

// [NAME=]VM, in its parts.
struct VmAddress {
  // Throws UsageError.
  explicit VmAddress(const std::string& written);

  std::string name;
  std::string place;
};

// The same VM, for a process with another working folder.
std::string with_absolute_paths(std::string vm);

class VmFinder {
 public:
  // With `on_new`, wanted domains that start later are added and passed to it.
  explicit VmFinder(EventLoop& loop, std::function<void(Vm&)> on_new = nullptr)
      : loop_(loop), on_new_(std::move(on_new)) {}

  // Call it once. Throws UsageError or Error.
  Task<> find(VmConfig config);
  // Undoes the changes to the VMs, and leaves libvirt. Without this call the destructor does so, and blocks.
  Task<> release();

  const std::vector<std::unique_ptr<Vm>>& vms() const { return vms_; }
  // The addresses that led to no running VM.
  const std::vector<std::string>& absent() const { return absent_; }

 private:
  EventLoop& loop_;
  std::function<void(Vm&)> on_new_;
  std::vector<std::unique_ptr<Vm>> vms_;
  std::vector<std::string> absent_;
  std::optional<libvirt::Hypervisor> hypervisor_;
};

}  // namespace hvtrace
