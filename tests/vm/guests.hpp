// Guests for tests: with a shell, the demo's client and the test application in them.
#pragma once

#include "demo/qemu_guest.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {

inline constexpr const char* kDemoPort = "org.hvtrace.demo.0";

// The path of a script in guest/.
std::string guest_script(const std::string& name);

// `more` are further arguments for build-guest.
GuestImage test_image(const TempFolder& folder, const Words& more = {});

// Makes a disk with pgbench's tables, and returns the arguments for build-guest that let a guest serve it by
// running `start-database PROGRAMS`. Throws Error.
Words prepare_database(const std::string& disk);
inline constexpr const char* kPostgresPrograms = HVTRACE_POSTGRES_DIR;

// Runs one line in the guest, through the host's end of its "shell" port.
Finished run_in_guest(const std::string& socket, const std::string& line, Nanos limit = 60s);

// Lists a guest's tracefs instances, each with 1 if it is on.
inline constexpr const char* kListInstances = "grep -sH . /sys/kernel/tracing/instances/*/tracing_on";

class TestGuest {
 public:
  explicit TestGuest(const GuestImage& image, QemuOptions options = {});

  Finished shell(const std::string& line, Nanos limit = 60s) const {
    return run_in_guest(qemu.socket_of("shell"), line, limit);
  }
  // For a line that never answers.
  void shell_without_answer(const std::string& line) const { shell(line, 300ms); }
  // Returns QEMU's answer. `arguments` is a JSON object.
  std::string qmp(const std::string& command, const std::string& arguments = "{}") const;
  bool is_recording() const { return shell(kListInstances, 2s).output.ends_with(":1\n"); }
  // As --vm takes it, with or without a monitor for hvtrace.
  std::string address(const std::string& name, bool with_monitor = false) const;
  // The demo's server, for this guest's client, as a shell command.
  std::string server(int count, int first_id, Nanos pause) const;
  // For a guest that was booted with agent=none. It stops the agent that it started before. An empty command
  // starts none.
  void start_agent(const std::string& command) const;
  void suspend_for(Nanos time) const;

  TempFolder monitors;
  QemuGuest qemu;
};

struct RigOptions {
  Words image{};  // Further arguments for build-guest.
  Words qemu{};
};

// A guest that runs this machine's own programs, with KVM and vsock of its own.
class Rig {
 public:
  explicit Rig(const RigOptions& options = {});

  Finished run(const std::string& command, Nanos limit) const {
    return guest_.shell("enter-rig " + command, limit);
  }
  // The console gets a copy of the output, which survives a crash or a hang. `command` has no single quote.
  Finished run_with_console_copy(const std::string& command, Nanos limit) const {
    return run("bash -o pipefail -c '" + command + " 2>&1 | tee /dev/console'", limit);
  }
  const TestGuest& guest() const { return guest_; }
  // Whether its QEMU has ended. Any oops, lock-up or panic of its kernel makes that happen, and so does a
  // minute in which it runs no program.
  bool has_crashed() { return guest_.qemu.process().wait(3s).has_value(); }

 private:
  TempFolder folder_;
  TestGuest guest_;
};

// Returns what `attempt` makes of a new rig; if that is a failure, its `errors` are the rig's console. QEMU
// 7.2's emulated virtualization now and then crashes the rig's own kernel. Only then is there another
// attempt, and only if `check_failed` says of the console that nothing had failed before the crash. Each
// crash is printed, and logged under the name `job`.
Finished in_a_rig(const std::string& job, const std::function<Finished(const Rig&)>& attempt,
                  const std::function<bool(const std::string& console)>& check_failed = {},
                  const RigOptions& options = {});

// Whether this process is inside a Rig. Nothing may use vsock anywhere else.
bool inside_rig();

// In a Rig, put before a command. It then sees no TSC offsets, like a user other than root, but still has the
// host's events to be checked by.
inline Words without_tsc_offsets() {
  return {"unshare", "--mount", "sh", "-c", "mount -t tmpfs none /sys/kernel/debug/kvm && exec \"$@\"", "sh"};
}

}  // namespace hvtrace::test
