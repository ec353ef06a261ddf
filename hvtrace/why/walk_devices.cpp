// The walk onto devices: which command a thread waits for, and what a device that stands idle waits for.
#include <fmt/core.h>

#include "base/lookup.hpp"
#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

// Gives `parts` what `more` has of the time that they leave free. Among `more`, the earlier keeps the time.
template <class Part>
void fill_in(std::vector<Part>& parts, std::vector<Part> more) {
  flatten(more);
  std::vector<Part> added;
  for (Part part : more) {
    overlay(
        Period{part.start, part.end}, parts, [](Period, const Part&) {},
        [&](Period free) {
          part.start = free.start;
          part.end = free.end;
          added.push_back(part);
        });
  }
  parts.insert(parts.end(), added.begin(), added.end());
  flatten(parts);
}

}  // namespace

// Adds the chosen commands, and then those that ran while they waited: in the same queue, or else on the same
// device. A kernel's rings are engines of their own, which do not wait for each other.
void Walker::add_commands(std::vector<CommandPart>& parts,
                          const std::function<bool(const DeviceCommand&)>& chosen) {
  std::vector<CommandPart> own;
  std::map<LaneId, std::vector<Period>> waits_in_queue;
  std::map<DeviceId, std::vector<Period>> waits_on_device;
  for (const DeviceCommand& command : timeline_.commands) {
    if (!chosen(command)) continue;
    own.push_back({command.start, command.end, &command});
    waits_in_queue[command.lane].push_back({command.queued, command.start});
    if (!command.from_kernel) waits_on_device[command.device].push_back({command.queued, command.start});
  }
  fill_in(parts, std::move(own));
  const auto add_ahead = [&](auto& waits, auto key, CommandPart::Role role) {
    for (auto& [place, periods] : waits) flatten(periods);
    std::vector<CommandPart> ahead;
    for (const DeviceCommand& command : timeline_.commands) {
      const auto found = waits.find(command.*key);
      if (found == waits.end() || chosen(command)) continue;
      const auto add = [&](Period part, const Period&) {
        ahead.push_back({part.start, part.end, &command, role});
      };
      overlay(Period{command.start, command.end}, found->second, add, [](Period) {});
    }
    fill_in(parts, std::move(ahead));
  };
  add_ahead(waits_in_queue, &DeviceCommand::lane, CommandPart::Role::kAhead);
  add_ahead(waits_on_device, &DeviceCommand::device, CommandPart::Role::kBeside);
}

bool Walker::is_of_process(const Chain& chain, const ThreadRef& thread) const {
  const Pid process = culprits_.pid(thread);
  for (const Chain* link = &chain; link != nullptr; link = link->waiter) {
    if (link->thread == thread || (process != kNoPid && link->thread.machine == thread.machine &&
                                   culprits_.pid(link->thread) == process))
      return true;
  }
  return false;
}

// The commands that the slice's flows led to, or that a thread on the way submitted. A thread that is in a
// call that waits for a device may also wait for those of its whole process. A layer says more than the
// kernel does of the same work, so it goes first.
const std::vector<Walker::CommandPart>& Walker::commands_for(const Chain& chain, bool in_wait) {
  std::vector<ThreadRef> threads;
  for (const Chain* link = &chain; link != nullptr; link = link->waiter) threads.push_back(link->thread);
  const auto [entry, is_new] = commands_.try_emplace({std::move(threads), in_wait});
  if (!is_new) return entry->second;
  for (const bool from_kernel : {false, true}) {
    add_commands(entry->second, [&](const DeviceCommand& command) {
      return command.from_kernel == from_kernel &&
             (chain.has(command.submitter) || std::ranges::count(command.for_subjects, subject_) > 0);
    });
    if (!in_wait) continue;
    add_commands(entry->second, [&](const DeviceCommand& command) {
      return command.from_kernel == from_kernel && is_of_process(chain, command.submitter);
    });
  }
  return entry->second;
}

void Walker::on_device(const Chain& chain, Period period, const CommandPart& found) {
  const DeviceCommand& command = *found.command;
  const SourceInfo& device = timeline_.catalog.source_of(command.lane);
  const bool is_own = found.role == CommandPart::Role::kOwn;
  // Somebody else's is named with its owner.
  std::string owner;
  if (!is_own && command.submitter.tid != kNoTid && !is_of_process(chain, command.submitter)) {
    const std::optional<MachineId> vm = culprits_.vm_of(command.submitter);
    const Blame process = culprits_.itself(Kind::kDevice, command.submitter, "");
    owner = " of " + (vm ? "VM " + culprits_.machine_name(*vm) : process.group + process.member);
  }
  const auto named = [&](Period part, SchemaId schema) {
    const std::string name = timeline_.catalog.schema(schema).name + owner;
    emit_step(found.role == CommandPart::Role::kBeside ? chain.inferring() : chain, part,
              {Kind::kDevice, culprits_.machine_name(device.machine), name, "",
               (is_own ? "ran on " : "stood ahead in the queue of ") + device.name},
              (is_own ? "waits for " : "waits behind ") + name + " on the device");
  };
  overlay(
      period, found_or_empty(timeline_.labels, command.lane),
      [&](Period part, const NamedPeriod& label) { named(part, label.schema); },
      [&](Period part) { named(part, command.schema); });
}

// A driver waits for its device in many ways: it sleeps, it spins, and a driver for CPUs runs the command in
// threads of its own. A thread that is awake waits only inside a call that is known to.
void Walker::unless_on_device(const Chain& chain, Period period, const Fill& fill) {
  const auto by_command = [&](Period part, bool in_wait) {
    overlay(
        part, commands_for(chain, in_wait),
        [&](Period piece, const CommandPart& found) { on_device(chain, piece, found); }, fill);
  };
  const Chain* waiting = &chain;
  while (waiting->waiter != nullptr &&
         touching(timeline_.thread(waiting->thread).device_waits, period).empty())
    waiting = waiting->waiter;
  overlay(
      period, timeline_.thread(waiting->thread).device_waits,
      [&](Period part, const Period& /*wait*/) { by_command(part, true); },
      [&](Period part) { chain.asleep ? by_command(part, false) : fill(part); });
}

// Until its next command was submitted, the device waited for the thread that did that.
void Walker::starved(const Subject& gap, Period period) {
  const Feeding& feeding = *gap.feeding;
  const Chain chain{feeding.thread};
  const SourceInfo& device = timeline_.catalog.source_of(*gap.lane);
  const Fill waits_for_feeder = [&](Period part) {
    if (feeding.thread.tid == kNoTid)
      return unknown(chain, part, "the trace does not show who fed the device");
    thread(chain, part);
  };
  const Fill has_work = [&](Period part) {
    emit_step(chain.inferring(), part,
              {Kind::kDevice, culprits_.machine_name(device.machine), "its next command", "",
               "had been submitted, and waited for a dependency or for work that the trace does not show"},
              "has submitted the next command");
  };
  cut_at(
      period, feeding.doubt_from,
      [&](Period part) { cut_at(part, feeding.submitted, waits_for_feeder, has_work); },
      [&](Period part) { unknown(chain, part, "a command that has no span may have been running"); });
}

}  // namespace hvtrace::why
