// Follows a plain QEMU's lifecycle and disks through a QMP socket.
#pragma once

#include "base/worker.hpp"
#include "vm/vm.hpp"

namespace hvtrace {

class QmpMonitor {
 public:
  // Throws Error.
  QmpMonitor(EventLoop& loop, const std::string& path, std::function<void(Lifecycle, Nanos)> on_event);

  // Waits until QEMU has said what state it is in. Throws Error.
  Task<> await_state();
  // Asks again. If QEMU takes long to answer, it gives the last answer.
  Task<std::vector<VmDisk>> disks();

  Pid process() const { return process_; }
  const std::vector<Tid>& vcpus() const { return vcpus_; }
  bool paused() const { return paused_; }

 private:
  void receive();
  void handle(std::string_view line);

  EventLoop& loop_;
  std::string path_;
  std::function<void(Lifecycle, Nanos)> on_event_;
  Fd socket_;
  Pid process_;
  std::string unread_;
  std::vector<Tid> vcpus_;
  std::vector<VmDisk> disks_;
  bool asked_for_disks_ = false;
  bool paused_ = false;
  bool answered_ = false;
  EventLoop::Handle readable_;
};

// As Vm::disks. With no monitor they are those of its command line.
Task<std::vector<VmDisk>> disks_of_qemu(QmpMonitor* monitor, Pid process, Worker& worker);

}  // namespace hvtrace
