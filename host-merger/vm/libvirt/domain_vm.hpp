// A libvirt domain as a Vm.
#pragma once

#include "base/worker.hpp"
#include "vm/libvirt/devices.hpp"
#include "vm/libvirt/qemu_agent.hpp"
#include "vm/vm.hpp"

namespace hvtrace::libvirt {

class DomainVm final : public Vm {
 public:
  DomainVm(EventLoop& loop, Domain domain, std::string name)
      : name_(std::move(name)), uuid_(uuid_of(domain.get())), domain_(std::move(domain)), worker_(loop) {}
  ~DomainVm() override;

  const std::string& name() const override { return name_; }
  Task<Fd> dial() override;
  Task<Pid> process() override;
  Task<bool> paused() override;
  Task<bool> migrating() override;
  void adopt_channel() override;
  std::string uuid() const override { return uuid_; }
  Task<std::vector<VmDisk>> disks(Pid process) override;
  std::string manager() const override { return "libvirt"; }
  bool worth_recording_alone() const override { return true; }
  Task<> install_agent() override;
  Task<> release() override;
  std::string silence_remedy() const override;

  // It runs in a new process, with new paths.
  void started(Domain domain);
  void ended();

 private:
  void find_or_plug_channel();
  Fd open_stream();
  void undo_changes();

  std::string name_;
  std::string uuid_;

  // Only the worker's jobs touch these.
  Domain domain_;
  bool running_ = true;
  Pid process_ = kNoPid;  // Of this run of the domain, once that is sure.
  std::optional<Devices> devices_;
  Nanos devices_read_{};  // On the absolute clock.
  std::vector<VmDisk> disks_;
  std::string refusal_;    // Why libvirt will not give it a channel.
  bool plugged_ = false;   // Whether it has a channel that we must remove.
  bool migrated_ = false;  // Whether it came from another host, whose channel is then ours.
  std::optional<TemporaryAgent> agent_;

  Worker worker_;
};

}  // namespace hvtrace::libvirt
