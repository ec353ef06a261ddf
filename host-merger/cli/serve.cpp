#include <sys/resource.h>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/vm_options.hpp"
#include "recorder/interruption.hpp"
#include "service/server.hpp"

namespace hvtrace::cli {
namespace {

struct ServeArguments {
  VmConfig vms;
  bool install_agent = false;
  std::string sync = "auto";
  std::string group = "hvtrace";
  service::MetricsConfig metrics;
  bool has_metrics_period = false;
};

// Each source, guest and client takes a few.
void allow_all_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

int run_serve(const ServeArguments& arguments) {
  if (arguments.has_metrics_period && arguments.metrics.path.empty())
    throw UsageError("--metrics-every needs a file; add --metrics FILE");
  if (!arguments.metrics.path.empty() && !arguments.metrics.path.ends_with(".prom"))
    throw UsageError("node_exporter would not read '" + arguments.metrics.path +
                     "'; end its name with .prom");
  allow_all_descriptors();
  EventLoop loop;
  Interruption interruption(loop);
  const std::string folder = service::own_folder();
  service::Server server(loop, folder, arguments.group, arguments.sync == "precise");
  loop.run(server.add_own_vms(arguments.vms, arguments.install_agent));
  if (!arguments.metrics.path.empty()) loop.run(interruption.guard(server.start_metrics(arguments.metrics)));
  inform("serving in " + folder);
  loop.run(server.run([&] { return interruption.signal() != 0; }));
  return 0;
}

}  // namespace

void add_serve(Command program) {
  const auto arguments = std::make_shared<ServeArguments>();
  const auto set_period = [&all = *arguments](const std::string& text) {
    all.has_metrics_period = true;
    all.metrics.period = parse_duration(text);
    if (all.metrics.period < 1s || all.metrics.period > 1min)
      throw UsageError("'" + text + "' is out of range; give 1s to 1min");
  };
  Command command = program.subcommand("serve", "Run the service, which sessions and recordings then share");
  add_vm_options(command, arguments->vms.addresses, arguments->vms.libvirt_uri)
      .example("sudo hvtrace serve --vm '*'")
      .example("sudo hvtrace serve --vm '*' --metrics /var/lib/prometheus/node-exporter/hvtrace.prom")
      .flag("--install-agent", arguments->install_agent,
            "Bring the agent in through qemu-guest-agent; taints the domain")
      .option("--group", "NAME", arguments->group, "Whose members get kernel and guest data [hvtrace]")
      .option("--metrics", "FILE", arguments->metrics.path,
              "Keep the VMs' metrics in this .prom file, for node_exporter")
      .option("--metrics-every", "DURATION", set_period, "How often that is written [10s]");
  add_sync_option(command, arguments->sync).run([arguments] { return run_serve(*arguments); });
}

}  // namespace hvtrace::cli
