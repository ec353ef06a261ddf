// A libvirt domain as a Vm.
#pragma once

#include <mutex>

#include "vm/libvirt/devices.hpp"
#include "vm/libvirt/qemu_agent.hpp"
#include "vm/vm.hpp"

namespace hvtrace::libvirt {

class DomainVm final : public Vm {
 public:
  DomainVm(Domain domain, std::string name) : domain_(std::move(domain)), name_(std::move(name)) {}
  ~DomainVm() override;

  const std::string& name() const override { return name_; }
  Fd dial() override;
  Pid process() override;
  bool paused() override;
  bool worth_recording_alone() const override { return true; }
  void install_agent() override;
  std::string silence_remedy() const override;

  // It runs in a new process, with new paths.
  void started(Domain domain);
  void ended() { running_ = false; }

 private:
  std::mutex domain_mutex_;  // For install_agent(), against started().
  Domain domain_;
  std::string name_;
  bool running_ = true;
  std::optional<Devices> devices_;
  std::string failure_;  // Why it cannot be given a channel.
  std::string plugged_alias_;
  std::optional<TemporaryAgent> agent_;  // Only install_agent() and the destructor touch it.
};

}  // namespace hvtrace::libvirt
