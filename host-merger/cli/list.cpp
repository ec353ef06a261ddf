#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/vm_options.hpp"
#include "collector/collector.hpp"
#include "record/patterns.hpp"
#include "service/client.hpp"
#include "sources/kernel/static_probes.hpp"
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
  const Pattern asked(pattern);
  const bool is_asked = asked.excludes || asked.covers_machine(machine);
  std::string text;
  for (const wire::Listing& source : inventory.sources) {
    if (is_asked && !source.problem.empty()) warn(machine + "/" + source.source + ": " + source.problem);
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

// [MACHINE/][usdt:]/FILE[:GLOB]
struct ProbeQuery {
  std::string machine;
  std::string file;
  std::string glob = "*";
};

std::optional<ProbeQuery> as_probe_query(const std::string& text) {
  const bool is_path = text.starts_with('/') || text.starts_with("./") || text.starts_with("../");
  const Pattern pattern(text);
  ProbeQuery query{is_path ? "" : pattern.machine, is_path ? text : pattern.event};
  const std::string prefix = std::string(kStaticProbeSource) + ":";
  if (query.file.starts_with(prefix)) {
    query.file.erase(0, prefix.size());
  } else if (!is_path && !query.file.starts_with('/')) {
    return std::nullopt;
  }
  if (const size_t colon = query.file.find(':', query.file.rfind('/') + 1); colon != std::string::npos) {
    query.glob = query.file.substr(colon + 1);
    query.file.resize(colon);
  }
  if (query.file.empty())
    throw UsageError("'" + text + "' names no file; write it as in usdt:/usr/bin/python3");
  return query;
}

// Each line is a probe as --probe takes it, and then its arguments.
std::string format_probes(const std::string& machine, const std::vector<wire::Listing>& listings,
                          const ProbeQuery& query) {
  const std::string head = (machine == "host" ? "" : machine + "/") + "usdt:" + query.file + ":";
  const Pattern wanted(query.glob);
  std::string text;
  bool answered = false;
  bool has_any = false;
  for (const wire::Listing& listing : listings) {
    if (!listing.problem.empty() && listing.source != "kernel") throw Error(machine + ": " + listing.problem);
    if (listing.source != kStaticProbeSource) continue;
    answered = true;
    has_any |= !listing.events.empty();
    for (const std::string& line : listing.events) {
      const std::string name = line.substr(0, line.find(' '));
      if (wanted.matches(name.substr(0, name.find(':')), name.substr(name.find(':') + 1)))
        text += printable(head + line) + "\n";
    }
  }
  if (!answered) {
    throw Error(machine + ": its agent, or the service, is too old to list a file's probes; put this " +
                "release's hvtrace-agent in the guest, and restart the service");
  }
  if (!has_any) warn(machine + ": '" + query.file + "' has no static probes; uprobe: takes its functions");
  if (has_any && text.empty())
    warn(machine + ": no probe of '" + query.file + "' matches '" + query.glob + "'");
  return text;
}

// The file is the host's, unless a guest is named.
std::string list_probes(VmConfig vms, ProbeQuery query) {
  if (query.machine == "host" || (query.machine.empty() && vms.addresses.empty())) {
    query.file = std::filesystem::absolute(query.file).lexically_normal();
    return format_probes("host", list_static_probes(query.file), query);
  }
  if (!query.file.starts_with('/'))
    throw UsageError("'" + query.file + "' is in a guest; give its full path");
  if (vms.addresses.empty()) vms.addresses = {query.machine};
  const Pattern wanted(query.machine + "/*");
  EventLoop loop;
  std::vector<std::pair<std::string, std::vector<wire::Listing>>> answers;
  if (Fd socket = service::connect()) {
    const service::Listings known =
        service::ask_for_listings(loop, std::move(socket), vms.addresses, query.file);
    for (const auto& [machine, listings] : known.machines) {
      if (machine != "host" && wanted.covers_machine(machine)) answers.emplace_back(machine, listings);
    }
    vms.addresses = known.unknown_vms;
  }
  VmFinder finder(loop);
  loop.run(finder.find(vms));
  for (size_t i = 0; i < finder.vms().size(); ++i) {
    Vm& vm = *finder.vms()[i];
    if (wanted.covers_machine(vm.name()))
      answers.emplace_back(vm.name(), AgentQuery(loop, vm, query.file).inventory.sources);
  }
  if (answers.empty()) throw Error("no such VM is running; check the name, and --vm");
  std::string text;
  for (const auto& [machine, listings] : answers) text += format_probes(machine, listings, query);
  return text;
}

int run_list(const ListArguments& arguments) {
  if (const std::optional<ProbeQuery> query = as_probe_query(arguments.pattern)) {
    OutputFile("-").write(list_probes(arguments.vms, *query));
    return 0;
  }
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
      .example("sudo hvtrace list --vm db1 usdt:/usr/lib/postgresql/15/bin/postgres")
      .argument(
          "PATTERN", arguments->pattern,
          "A glob over [machine/]category:name, or [machine/]usdt:FILE[:GLOB] for a file's static probes")
      .run([arguments] { return run_list(*arguments); });
}

}  // namespace hvtrace::cli
