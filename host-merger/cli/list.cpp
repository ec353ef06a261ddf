#include <algorithm>

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/vm_options.hpp"
#include "collector/collector.hpp"
#include "record/patterns.hpp"
#include "service/client.hpp"
#include "vm/agent_query.hpp"

namespace hvtrace::cli {
namespace {

// Running programs look for a collector once a second.
constexpr Nanos kDiscoveryTime = 1100ms;

struct ListArguments {
  VmConfig vms;
  std::string pattern = "*";
};

std::string format_listing(const std::string& machine, const Inventory& inventory,
                           const std::string& pattern) {
  const EventFilter filter(EventFilter::for_machine({pattern}, machine));
  std::string text;
  for (const wire::Listing& source : inventory.sources) {
    if (!source.problem.empty()) warn(machine + "/" + source.source + ": " + source.problem);
    std::string events;
    for (const std::string& event : source.events) {
      const size_t colon = event.find(':');
      if (filter.passes(event.substr(0, colon), event.substr(colon + 1), true))
        events += "  " + printable(event) + "\n";
    }
    if (!events.empty() || pattern == "*")
      text.append(printable(machine + "/" + source.source)).append("\n").append(events);
  }
  return text;
}

std::string ask_host(EventLoop& loop, const ListArguments& arguments) {
  Inventory host;
  Collector collector(loop, [&](wire::Report report) { host.take(report); });
  loop.run_until([] { return false; }, kDiscoveryTime);
  collector.list();
  loop.run_until([&] { return host.complete; });
  return format_listing("host", host, arguments.pattern);
}

int run_list(const ListArguments& arguments) {
  EventLoop loop;
  VmConfig rest = arguments.vms;
  std::string text;
  // The programs that run are connected to the service, and so are its guests.
  if (Fd socket = service::connect()) {
    const service::Listings known = service::ask_for_listings(loop, std::move(socket), rest.addresses);
    for (const auto& [machine, sources] : known.machines)
      text += format_listing(machine, {sources}, arguments.pattern);
    rest.addresses = known.unknown_vms;
  } else {
    text = ask_host(loop, arguments);
  }
  VmFinder finder(loop);
  loop.run(finder.find(rest));
  for (const std::string& which : finder.absent()) warn("no VM that matches '" + which + "' is running");
  for (size_t i = 0; i < finder.vms().size(); ++i) {
    Vm& vm = *finder.vms()[i];
    text += format_listing(vm.name(), AgentQuery(loop, vm).inventory, arguments.pattern);
  }
  if (text.empty()) warn("no event matches '" + arguments.pattern + "'");
  OutputFile("-").write(text);
  return 0;
}

}  // namespace

void add_list(Command program) {
  const auto arguments = std::make_shared<ListArguments>();
  Command command = program.subcommand("list", "Show the sources that can be recorded now, and their events");
  add_vm_options(command, arguments->vms.addresses, arguments->vms.libvirt_uri)
      .example("sudo hvtrace list 'sched:*'")
      .argument("PATTERN", arguments->pattern, "A glob over [machine/]category:name")
      .run([arguments] { return run_list(*arguments); });
}

}  // namespace hvtrace::cli
