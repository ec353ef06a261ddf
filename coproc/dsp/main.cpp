// hvtrace-dsp: a DSP's ring or log as a source, for whichever recording is on.
#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "log_source.hpp"
#include "ring_source.hpp"

namespace hvtrace::dsp {
namespace {

struct Arguments {
  std::string ring;
  std::string log;
  bool check = false;
};

std::atomic<bool> stopping = false;

void handle_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, [](int) { stopping = true; });
  std::signal(SIGBUS, [](int) {
    constexpr std::string_view kMessage =
        "hvtrace-dsp: the DSP's memory went away; keep its file or device in place while recording\n";
    ::_exit(::write(STDERR_FILENO, kMessage.data(), kMessage.size()) < 0 ? 2 : 1);
  });
}

void check(const Arguments& arguments) {
  if (arguments.log.empty()) {
    Region region(arguments.ring);
    Description::read(region);
    return;
  }
  const LogSpec spec = LogSpec::parse(arguments.log);
  const textlog::LineParser parser(spec.pattern);
  LogInput::check(spec);
}

int run(const Arguments& arguments) {
  if (arguments.ring.empty() == arguments.log.empty()) throw UsageError("give one of --dsp and --dsp-log");
  handle_signals();
  check(arguments);
  if (arguments.check) return 0;

  // Notes on the DSP's health are this process's events. Joining a recording is too slow for a callback.
  hvt_process();
  std::unique_ptr<Follower> follower;
  if (arguments.log.empty()) {
    follower = std::make_unique<RingFollower>(arguments.ring);
  } else {
    follower = std::make_unique<LogFollower>(LogSpec::parse(arguments.log));
  }
  // `hvtrace record` waits for this line.
  std::puts("ready");
  std::fflush(stdout);
  while (!stopping) follower->step();
  return 0;
}

}  // namespace
}  // namespace hvtrace::dsp

int main(int argc, char** argv) {
  hvtrace::dsp::Arguments arguments;
  hvtrace::CommandLine line("hvtrace-dsp", "Feeds a DSP's trace to this machine's recordings, until Ctrl-C");
  line.root()
      .example("hvtrace-dsp --dsp /sys/bus/pci/devices/0000:00:04.0/resource2@0x10000")
      .example("hvtrace-dsp --dsp-log /dev/ttyUSB0,baud=115200")
      .option("--dsp", "PATH[@OFFSET]", arguments.ring, "Memory that a firmware with <hvtrace/dsp.h> writes")
      .option("--dsp-log", "PATH[,KEY=VALUE]", arguments.log,
              "Timestamped text; the keys are name, rate, bits, unit, wrap, baud, via and pattern")
      .flag("--check", arguments.check, "Only see whether it can be read")
      .run([&] { return hvtrace::dsp::run(arguments); });
  return line.main(argc, argv);
}
