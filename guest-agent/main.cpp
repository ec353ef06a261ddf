// hvtrace-agent: a guest's collector, with an uplink to the host.
#include <csignal>
#include <list>

#include "base/command_line.hpp"
#include "listeners.hpp"

namespace hvtrace::agent {
namespace {

int serve(const std::vector<std::string>& addresses) {
  EventLoop loop;
  bool ended = false;
  const EventLoop::Handle signals = loop.on_signals({SIGINT, SIGTERM, SIGHUP}, [&](int) { ended = true; });
  Agent agent(loop);
  std::optional<SerialPort> port;
  std::list<SocketListener> listeners;
  for (const std::string& address : addresses) {
    if (address == "serial") {
      port.emplace(loop, agent);
    } else {
      listeners.emplace_back(loop, agent, address);
    }
  }
  loop.run_until([&] { return ended; });
  return 0;
}

}  // namespace
}  // namespace hvtrace::agent

int main(int argc, char** argv) {
  using namespace hvtrace;
  CommandLine line("hvtrace-agent", "Lets hvtrace on the host record this guest.");
  std::vector<std::string> addresses;
  line.root()
      .example("hvtrace-agent      serve the virtio-serial port org.hvtrace.agent.0")
      .option("--listen", "ADDRESS", addresses, "serial (the default) or unix:PATH")
      .run([&] { return agent::serve(addresses.empty() ? std::vector<std::string>{"serial"} : addresses); });
  return line.main(argc, argv);
}
