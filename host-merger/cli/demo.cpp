#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/recording.hpp"
#include "demo/incident.hpp"
#include "demo/qemu_dsp.hpp"
#include "demo/qemu_guest.hpp"
#include "export/outputs.hpp"

namespace hvtrace::cli {
namespace {

constexpr const char* kRequestPort = "org.hvtrace.demo.0";
constexpr uint32_t kMaxRequests = 1'000'000;
constexpr uint32_t kDemoProfileHz = 199;

struct DemoArguments {
  std::string output = "demo.hvt";
  uint32_t requests = 200;
  bool dsp = false;
  std::string incident;
};

// Both forms of the trace, whichever the user named.
std::vector<std::string> outputs_for(const std::filesystem::path& path) {
  if (path.extension() != ".hvt" && path.extension() != ".pftrace") {
    throw UsageError("the demo cannot write '" + path.string() + "'; end its name with .hvt or .pftrace");
  }
  return {std::filesystem::path(path).replace_extension(".hvt"),
          std::filesystem::path(path).replace_extension(".pftrace")};
}

// Null in the plain demo.
const DemoIncident* incident_of(const DemoArguments& arguments) {
  for (const DemoIncident& incident : demo_incidents()) {
    if (incident.name != arguments.incident) continue;
    if (arguments.dsp)
      throw UsageError("an incident needs the guest, which --dsp leaves out; give only one of them");
    if (arguments.requests < kFirstUnluckyRequest) {
      throw UsageError(fmt::format("the incident first strikes request {0}; give --requests {0} or more",
                                   kFirstUnluckyRequest));
    }
    return &incident;
  }
  return nullptr;
}

std::vector<std::string> image_arguments(const DemoIncident* incident) {
  std::vector<std::string> arguments{"--file", find_part("demo-client") + "=/services/demo-client"};
  if (incident == nullptr) return arguments;
  for (const std::string& module : incident->modules) arguments.insert(arguments.end(), {"--module", module});
  return arguments;
}

int record_guest(EventLoop& loop, Interruption& interruption, RecordCommand& command, uint32_t requests,
                 const DemoIncident* incident) {
  // Without the layer, fail before the download.
  opencl_layer_setting();
  inform("building the guest (the first time, this downloads Debian's kernel)");
  const TempFolder folder;
  const GuestImage image(folder.path(), image_arguments(incident));
  inform("booting it");
  QemuOptions options{.ports = {kRequestPort}, .while_booting = [&] { interruption.check(); }};
  std::optional<IncidentPlanter> planter;
  if (incident != nullptr) planter.emplace(*incident).equip(options);
  const QemuGuest guest(image, options);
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
  if (incident == nullptr) return record(loop, interruption, command);

  inform("in one request of 40, " + incident->what);
  command.recording.session.vms.front() += ",qmp=" + planter->monitor();
  if (incident->profile) command.recording.session.sources.profile_hz = kDemoProfileHz;
  command.foreground.environment.push_back("DEMO_INCIDENT=" + incident->name);
  planter->start(guest);
  const int status = record(loop, interruption, command);
  planter->stop();
  return status;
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
  const DemoIncident* incident = incident_of(arguments);
  RecordCommand command{{outputs_for(arguments.output)}, {.standalone = true}};
  // Before the wait for a guest, find out whether they can be written.
  static_cast<void>(Outputs(command.recording.outputs));
  EventLoop loop;
  Interruption interruption(loop);
  const int status = arguments.dsp ? record_dsp(loop, interruption, command, arguments.requests)
                                   : record_guest(loop, interruption, command, arguments.requests, incident);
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
  std::string incidents;
  for (const DemoIncident& incident : demo_incidents())
    incidents += (incidents.empty() ? "" : "|") + incident.name;
  program.subcommand("demo", "Trace requests from a guest, through the host, to an OpenCL device")
      .example("hvtrace demo --requests 50")
      .example("hvtrace demo --incident disk-limit")
      .option("-o,--output", "FILE", arguments->output, "Written as both .hvt and .pftrace [demo.hvt]")
      .option("--requests", "N", parse_requests, "How many the guest sends [200]")
      .choice("--incident", incidents, arguments->incident, "Make a few requests slow in this way")
      .flag("--dsp", arguments->dsp, "Instead, trace N blocks of audio through an emulated DSP")
      .run([arguments] { return run_demo(*arguments); });
}

}  // namespace hvtrace::cli
