// Follows a plain QEMU's lifecycle and disks through a QMP socket.
#pragma once

#include "base/peer_socket.hpp"
#include "base/worker.hpp"
#include "vm/vm.hpp"

namespace hvtrace {

class QmpMonitor {
 public:
  // Throws Error.
  QmpMonitor(EventLoop& loop, const std::string& path, std::function<void(Lifecycle, Nanos)> on_event);

  // Waits until QEMU has said what state it is in, and finds its process on `worker`. Throws Error.
  Task<> await_state(Worker& worker);
  // Asks again, and for the vCPUs too. If QEMU takes long to answer, it gives the last answer.
  Task<std::vector<VmDisk>> disks();

  Pid process() const { return process_; }
  // By the ids of its own pid namespace.
  const std::vector<Tid>& vcpus() const { return vcpus_; }
  bool paused() const { return paused_; }

 private:
  bool ask(std::string_view questions);
  void receive();
  void handle(std::string_view line);

  EventLoop& loop_;
  std::string path_;
  std::function<void(Lifecycle, Nanos)> on_event_;
  PeerSocket socket_;
  Pid process_ = kNoPid;
  std::string unread_;
  std::vector<Tid> vcpus_;
  std::vector<VmDisk> disks_;
  bool asked_for_disks_ = false;
  bool paused_ = false;
  bool heard_ = false;  // Any bytes at all.
  bool greeted_ = false;
  bool answered_ = false;
  EventLoop::Handle readable_;
};

// As Vm::disks. With no monitor they are those of its command line.
Task<std::vector<VmDisk>> disks_of_qemu(QmpMonitor* monitor, Pid process, Worker& worker);

}  // namespace hvtrace
