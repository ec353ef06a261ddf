// Where incidents happen: the guest db1, its neighbour web2, and a host that records them.
//
//   the guests' core:  cgroup /incidents-PID ─┬─ db1     the victim's QEMU
//                                             ├─ web2    the neighbour's QEMU
//                                             └─ batch   hogs, and the OpenCL server
//   the other cores:   this process, libvirt, the recorder, and all else
//
// The top cgroup far outweighs the rest of the machine, so that a busy one plants no incident of its own.
#pragma once

#include <memory>

#include "incidents/cgroup.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {

// A guest's shell polls its port while nobody is connected, by starting a program ten times a second. This
// stays connected between commands, so that an idle guest is idle.
class QuietShell {
 public:
  explicit QuietShell(std::string socket) : socket_(std::move(socket)) {}

  // Returns the line's output. Throws Error if it fails.
  std::string run(const std::string& line);

 private:
  std::string socket_;
  Fd connection_;
};

// Calls a function as it goes, to end an incident however its planting ends.
class Undo {
 public:
  explicit Undo(std::function<void()> action) : action_(std::move(action)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  // If the action fails, so does the process, since later incidents would be spoilt.
  ~Undo() { action_(); }

 private:
  std::function<void()> action_;
};

// On this machine db1 is an emulated libvirt domain that runs PostgreSQL. In a Rig it is a plain QEMU on KVM.
// All members throw Error.
class Site {
 public:
  // `image` is the folder that suite.cpp has built.
  explicit Site(const std::string& image);

  // As `hvtrace record` takes them.
  Words db1_options() const;
  Words web2_options();
  Undo move_web2_off_the_core();
  Pid db1_pid() const { return db1_pid_; }
  const Cgroup& db1_cgroup() const { return db1_cgroup_; }
  const Cgroup& web2_cgroup() const { return web2_cgroup_; }
  // The host's end of a serial port of db1, whose name is kDemoPort.
  std::string db1_port() const;

  std::string in_db1(const std::string& line) { return db1_shell_->run(line); }
  // web2 is booted when it is first needed.
  std::string in_web2(const std::string& line);
  void virsh(const Words& arguments) const;

  // Ends db1's load, and starts another by a line that prints its pid. An empty line starts none. A load that
  // runs already goes on.
  void set_load(const std::string& line);
  [[nodiscard]] Undo limit_disk(int requests_a_second);

  // A command that runs actor.cpp on the host, under a name.
  Words actor(const std::string& name) const;
  // Each is put before a command, which then runs on the guests' core. It takes almost none of that from
  // them, or else has `weight` times the share of db1.
  Words on_guests_core() const { return {"taskset", "-c", guests_core_}; }
  Words among_guests(int weight) const;
  // A file on the disk that holds db1's.
  std::string scratch_file() const { return folder_ / "scratch"; }

  static constexpr const char* kWeb2Address = "10.0.0.2";

 private:
  void boot_domain();
  void boot_on_kvm();
  void confine(Pid qemu, const Cgroup& cgroup) const;
  void set_disk_limit(int requests_a_second) const;

  std::string image_;
  std::string guests_core_;
  TempFolder folder_;
  CgroupTree cgroups_;
  Cgroup db1_cgroup_;
  Cgroup web2_cgroup_;
  Cgroup batch_cgroup_;

  std::optional<LibvirtDaemon> libvirt_;
  std::optional<TestGuest> db1_on_kvm_;
  Pid db1_pid_ = kNoPid;
  std::optional<QuietShell> db1_shell_;
  std::optional<TestGuest> web2_;
  std::optional<QuietShell> web2_shell_;
  std::string load_;
  std::string load_pid_;
};

// `hvtrace record`, from the moment that it records.
class IncidentRecording {
 public:
  IncidentRecording(const std::string& path, const Words& options);

  Background& recorder() { return recorder_; }
  void stop();

 private:
  Background recorder_;
};

// Runs a command to its end. Throws Error if it fails.
std::string must_succeed(const Words& command);

}  // namespace hvtrace::test
