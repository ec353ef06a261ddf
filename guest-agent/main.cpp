// hvtrace-agent: a guest's collector, with an uplink to the host.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "base/child.hpp"
#include "base/command_line.hpp"
#include "base/descriptor_limit.hpp"
#include "base/device_layers.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "boot.hpp"
#include "install.hpp"
#include "listeners.hpp"

namespace hvtrace::agent {
namespace {

// For the host to take the last records when the agent is told to end.
constexpr Nanos kFarewellPatience = 2s;
// For a host to turn up after it has started a temporary agent.
constexpr Nanos kTemporaryPatience = 60s;

constexpr int kNiceness = -15;

// A ping that waits behind the guest's own work widens every bound. A niceness that somebody chose stays, and
// so does that of an agent that may not lower it.
void go_before_other_work() {
  if (::getpriority(PRIO_PROCESS, 0) == 0) ::setpriority(PRIO_PROCESS, 0, kNiceness);
}

// A guest that runs out of memory is one that somebody wants to trace. The agent's own memory is bounded.
void be_killed_last() {
  constexpr const char* kScore = "/proc/self/oom_score_adj";
  if (read_line(kScore) == "0") write_file(kScore, "-1000");
}

struct Arguments {
  std::vector<std::string> addresses;
  std::string source_socket;
  bool install = false;
  std::string root;
  bool temporary = false;
  DeviceLayers layers;
  std::vector<std::string> command;
};

int serve(const Arguments& arguments) {
  if (arguments.temporary) std::filesystem::remove(std::filesystem::read_symlink("/proc/self/exe"));
  go_before_other_work();
  be_killed_last();
  raise_descriptor_limit();
  EventLoop loop;
  bool ended = false;
  const EventLoop::Handle signals = loop.on_signals({SIGINT, SIGTERM, SIGHUP}, [&](int) { ended = true; });
  Agent agent(loop, arguments.source_socket);
  try {
    const auto request = arguments.temporary ? std::nullopt : boot_request(read_line("/proc/cmdline"));
    if (request && claim_boot()) agent.record_boot(*request);
  } catch (const Error& error) {
    warn(std::string("boot tracing: ") + error.what());
  }

  std::optional<SerialPort> port;
  std::list<SocketListener> listeners;
  for (const std::string& address : arguments.addresses) {
    if (address != "serial") listeners.emplace_back(loop, agent, address);
  }
  if (arguments.addresses.size() > listeners.size() || listeners.empty()) port.emplace(loop, agent);

  if (arguments.temporary && !loop.run_until([&] { return ended || agent.linked(); }, kTemporaryPatience))
    return 0;
  loop.run_until([&] { return ended || (arguments.temporary && !agent.linked()); });
  agent.say_farewell();
  loop.run_until([&] { return !agent.linked(); }, kFarewellPatience);
  return 0;
}

// The program finds the agent that serves this guest, as any other does.
int run_command(const Arguments& arguments) {
  if (arguments.command.empty()) throw UsageError("there is no command; give one after --");
  ChildOptions options{.command = arguments.command, .helper = false};
  options.environment = arguments.layers.environment();
  Child child(options);
  // The terminal sends these to the command as well.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGQUIT, SIG_IGN);
  return *child.wait();
}

int run(const Arguments& arguments) {
  if (!arguments.install) return serve(arguments);
  const auto& addresses = arguments.addresses;
  install(arguments.root, std::find(addresses.begin(), addresses.end(), "vsock") != addresses.end());
  return 0;
}

}  // namespace
}  // namespace hvtrace::agent

int main(int argc, char** argv) {
  using namespace hvtrace;
  CommandLine line("hvtrace-agent", "Lets hvtrace on the host record this guest.");
  agent::Arguments arguments;
  Command run = line.root().subcommand(
      "run", "Run the command after --, for the agent that serves this guest to record");
  arguments.layers.add_options(run);
  run.example("hvtrace-agent run --opencl -- clpeak")
      .example("hvtrace-agent run --gpu -- python3 train.py")
      .flag("--gpu", arguments.layers.all_installed, "Each of those three whose layer is installed")
      .trailing(arguments.command)
      .run([&] { return agent::run_command(arguments); });
  line.root()
      .example("hvtrace-agent    # serves the virtio-serial port org.hvtrace.agent.0")
      .example("hvtrace-agent --install --listen vsock")
      .option("--listen", "ADDRESS", arguments.addresses, "serial, vsock[:PORT] or unix:PATH [serial]")
      .option("--source-socket", "PATH", arguments.source_socket,
              "For programs that have it as $HVTRACE_SOCKET")
      .flag("--install", arguments.install, "Install this program, a systemd unit and a udev rule")
      .option("--root", "FOLDER", arguments.root, "With --install: where the guest's files are mounted")
      .flag("--temporary", arguments.temporary, "Delete this program's file, serve one recording, and end")
      .run([&] { return agent::run(arguments); });
  return line.main(argc, argv);
}
