#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "collector/collector.hpp"
#include "record/patterns.hpp"
#include "vm/address.hpp"

namespace hvtrace::cli {
namespace {

// Running programs look for a collector once a second.
constexpr Nanos kDiscoveryTime = 1100ms;
constexpr Nanos kAnswerPatience = 5s;

struct Arguments {
  std::vector<std::string> vms;
  std::string pattern = "*";
};

struct Inventory {
  void take(wire::Report& report) {
    if (auto* listing = std::get_if<wire::Listing>(&report)) sources.push_back(std::move(*listing));
    complete |= std::holds_alternative<wire::Listed>(report);
  }

  std::vector<wire::Listing> sources;
  bool complete = false;
};

struct GuestInventory final : AgentLink::Listener {
  GuestInventory(EventLoop& loop, const std::string& vm) : address(vm), link(loop, address.dialer(), *this) {}

  void on_greeting(const wire::Greeting& /*greeting*/, bool /*resumed*/) override { link.send(wire::List{}); }
  void on_report(wire::Report& report, Nanos /*arrival*/) override { inventory.take(report); }
  void on_broken(Ending /*ending*/, const std::string& /*cause*/) override {}

  VmAddress address;
  Inventory inventory;
  AgentLink link;
};

std::string format(const std::string& machine, const Inventory& inventory, const std::string& pattern) {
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

int run(const Arguments& arguments) {
  EventLoop loop;
  Inventory host;
  Collector collector(loop, [&](wire::Report report) { host.take(report); });
  std::list<GuestInventory> guests;
  for (const std::string& vm : arguments.vms) guests.emplace_back(loop, vm);
  loop.run_until([] { return false; }, kDiscoveryTime);
  collector.list();
  loop.run_until([&] { return host.complete; });

  std::string text = format("host", host, arguments.pattern);
  for (const GuestInventory& guest : guests) {
    loop.run_until([&] { return guest.inventory.complete || !guest.link.problem().empty(); },
                   kAnswerPatience);
    if (!guest.inventory.complete) throw Error(guest.address.no_answer(guest.link));
    text += format(guest.address.name, guest.inventory, arguments.pattern);
  }
  if (text.empty()) warn("no event matches '" + arguments.pattern + "'");
  OutputFile("-").write(text);
  return 0;
}

}  // namespace

void add_list(Command program) {
  const auto arguments = std::make_shared<Arguments>();
  program.subcommand("list", "Show the sources that can be recorded now, and their events")
      .example("sudo hvtrace list 'sched:*'")
      .argument("PATTERN", arguments->pattern, "A glob over [machine/]category:name")
      .option("--vm", "VM", arguments->vms, "A guest, as for record")
      .run([arguments] { return run(*arguments); });
}

}  // namespace hvtrace::cli
