#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/explained.hpp"
#include "cli/recording.hpp"
#include "demo/incident.hpp"
#include "demo/qemu_dsp.hpp"
#include "demo/qemu_guest.hpp"
#include "export/outputs.hpp"
#include "why/explain.hpp"
#include "why/print.hpp"

namespace hvtrace::cli {
namespace {

constexpr const char* kRequestPort = "org.hvtrace.demo.0";
constexpr uint32_t kMaxRequests = 1'000'000;
constexpr uint32_t kDemoProfileHz = 49;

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
  DeviceLayers{.opencl = true}.environment();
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
  // Dense samples keep the agent busy, which would be a second incident.
  command.recording.session.precise_sync = incident == nullptr;
  command.foreground.command = {find_part("demo-server"), guest.socket_of(kRequestPort),
                                std::to_string(requests)};
  // Or PoCL would compile the kernel again during the first request.
  command.foreground.environment = {"POCL_WORK_GROUP_SPECIALIZATION=0"};
  command.layers.opencl = true;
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

bool has_host_kernel(const Catalog& catalog) {
  return std::any_of(catalog.sources().begin(), catalog.sources().end(), [](const SourceInfo& source) {
    return source.machine == kHostMachine && source.role == SourceRole::kKernel;
  });
}

// The traces are what the demo owes its caller, so it does not fail for want of an answer.
void explain_requests(const std::string& path, const std::string& for_perfetto,
                      const DemoIncident* incident) {
  try {
    TraceFile file(path);
    if (incident != nullptr && incident->host_part == HostPart::kHog && !has_host_kernel(file.catalog())) {
      warn("the host's kernel was not traced, so the answer cannot name the hog; run the demo with sudo");
    }
    const why::Explanation explanation = why::explain(why::Trace(file), {.patterns = {"demo:request"}});
    // The recording wrote it before the steps were known.
    Outputs again({for_perfetto}, OldOutput::kOverwrite, {{explained_in(explanation)}});
    file.replay(again.sink());
    inform("`hvtrace why " + path + "` says this, and with --html it makes a page:");
    OutputFile("-").write("\n" + to_text(explanation));
  } catch (const Error& error) {
    warn(std::string("the requests cannot be explained: ") + error.what());
  } catch (const OutputFile::ReaderGone&) {
    // Nobody wants the answer.
  }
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
  if (status != 0) return status;
  inform("open " + command.recording.outputs.back() + " at https://ui.perfetto.dev");
  if (!arguments.dsp && interruption.signal() == 0)
    explain_requests(command.recording.outputs.front(), command.recording.outputs.back(), incident);
  return 0;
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
  program.subcommand("demo", "Trace requests from a guest to an OpenCL device, and say why some were slow")
      .example("hvtrace demo --requests 50")
      .example("hvtrace demo --incident disk-limit")
      .option("-o,--output", "FILE", arguments->output, "Written as both .hvt and .pftrace [demo.hvt]")
      .option("--requests", "N", parse_requests, "How many the guest sends [200]")
      .choice("--incident", incidents, arguments->incident, "Make a few requests slow in this way")
      .flag("--dsp", arguments->dsp, "Instead, trace N blocks of audio through an emulated DSP")
      .run([arguments] { return run_demo(*arguments); });
}

}  // namespace hvtrace::cli
