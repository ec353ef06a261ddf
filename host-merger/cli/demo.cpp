#include <filesystem>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/recording.hpp"
#include "demo/qemu_dsp.hpp"
#include "demo/qemu_guest.hpp"
#include "export/outputs.hpp"

namespace hvtrace::cli {
namespace {

constexpr const char* kRequestPort = "org.hvtrace.demo.0";
constexpr uint32_t kMaxRequests = 1'000'000;

struct DemoArguments {
  std::string output = "demo.hvt";
  uint32_t requests = 200;
  bool dsp = false;
};

// Both forms of the trace, whichever the user named.
std::vector<std::string> outputs_for(const std::filesystem::path& path) {
  if (path.extension() != ".hvt" && path.extension() != ".pftrace") {
    throw UsageError("the demo cannot write '" + path.string() + "'; end its name with .hvt or .pftrace");
  }
  return {std::filesystem::path(path).replace_extension(".hvt"),
          std::filesystem::path(path).replace_extension(".pftrace")};
}

int record_guest(EventLoop& loop, Interruption& interruption, RecordCommand& command, uint32_t requests) {
  // Without the layer, fail before the download.
  opencl_layer_setting();
  inform("building the guest (the first time, this downloads Debian's kernel)");
  const TempFolder folder;
  const GuestImage image(folder.path(), {"--file", find_part("demo-client") + "=/services/demo-client"});
  inform("booting it");
  const QemuGuest guest(image, {.ports = {kRequestPort}, .while_booting = [&] { interruption.check(); }});
  inform("recording " + format_count(requests) + " requests, with the guest under " +
         (guest.uses_kvm() ? "KVM" : "emulation (TCG)"));
  if (const auto caller = sudo_caller()) guest.share_port(kRequestPort, *caller);

  command.recording.session.vms = {"demo=unix:" + guest.agent_socket()};
  command.recording.session.precise_sync = true;
  command.foreground.command = {find_part("demo-server"), guest.socket_of(kRequestPort),
                                std::to_string(requests)};
  // Or PoCL would compile the kernel again during the first request.
  command.foreground.environment = {"POCL_WORK_GROUP_SPECIALIZATION=0"};
  command.opencl = true;
  return record(loop, interruption, command);
}

int record_dsp(EventLoop& loop, Interruption& interruption, RecordCommand& command, uint32_t blocks) {
  const QemuDsp dsp([&] { interruption.check(); });
  inform("recording " + format_count(blocks) + " blocks of audio on an emulated RISC-V core, with one reset");
  if (const auto caller = sudo_caller()) dsp.share_memory(*caller);
  command.recording.dsp.rings = {dsp.trace_region()};
  command.foreground.command = {find_part("demo-audio"), dsp.memory(), std::to_string(blocks)};
  return record(loop, interruption, command);
}

int run_demo(const DemoArguments& arguments) {
  RecordCommand command{{outputs_for(arguments.output)}, {.standalone = true}};
  // Before the wait for a guest, find out whether they can be written.
  static_cast<void>(Outputs(command.recording.outputs));
  EventLoop loop;
  Interruption interruption(loop);
  const int status =
      (arguments.dsp ? record_dsp : record_guest)(loop, interruption, command, arguments.requests);
  if (status == 0) inform("open " + command.recording.outputs.back() + " at https://ui.perfetto.dev");
  return status;
}

}  // namespace

void add_demo(Command program) {
  const auto arguments = std::make_shared<DemoArguments>();
  const auto parse_requests = [arguments](const std::string& text) {
    arguments->requests = parse_integer<uint32_t>(text).value_or(0);
    if (arguments->requests < 1 || arguments->requests > kMaxRequests) {
      throw UsageError("'" + text + "' is out of range; give 1 to " + format_count(kMaxRequests));
    }
  };
  program.subcommand("demo", "Trace requests from a guest, through the host, to an OpenCL device")
      .example("hvtrace demo --requests 50")
      .option("-o,--output", "FILE", arguments->output, "Written as both .hvt and .pftrace [demo.hvt]")
      .option("--requests", "N", parse_requests, "How many the guest sends [200]")
      .flag("--dsp", arguments->dsp, "Instead, trace N blocks of audio through an emulated DSP")
      .run([arguments] { return run_demo(*arguments); });
}

}  // namespace hvtrace::cli
