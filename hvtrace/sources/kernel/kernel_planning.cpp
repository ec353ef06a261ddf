// The part of KernelTracing that works out what a request needs. It changes nothing that is being recorded.
#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/kernel_tracing.hpp"
#include "sources/kernel/own_threads.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxRetiredProbes = 1024;

// The host fits its guests' clocks to these events, so no condition may filter them.
bool times_guests(const std::string& name) { return name == "kvm:kvm_entry" || name == "kvm:kvm_exit"; }

// The one among `owners` that was made from `spec`, or null.
template <class Owner, class Spec>
std::shared_ptr<Owner> made_from(const std::vector<std::shared_ptr<Owner>>& owners, const Spec& spec) {
  const auto found =
      std::find_if(owners.begin(), owners.end(), [&](auto& one) { return one->spec() == spec; });
  return found == owners.end() ? nullptr : *found;
}

}  // namespace

std::string KernelTracing::format_of(const std::string& place) const {
  return groups_[0].parts().front().get(folder_of_tracepoint(place) + "/format");
}

KernelTracing::Probes KernelTracing::plan_probes(const KernelConfig& config) const {
  Probes probes;
  for (const ProbeSpec& spec : config.probes) {
    const std::shared_ptr<Probe> known = made_from(probes_, spec);
    if (!known && retired_.size() >= kMaxRetiredProbes)
      throw Error("1,024 old probes wait to be removed; stop, for a moment, all that use --probe");
    probes.push_back(known ? known : std::make_shared<Probe>(tracefs_, spec));
    // Placing a probe reads its file, and keeps the loop from answering.
    if (!known) context_.report(wire::Starting{});
  }
  return probes;
}

KernelTracing::Event& KernelTracing::planned(Events& events, const std::string& place,
                                             const std::string& name) const {
  const auto [found, is_new] = events.try_emplace(place, Event{.name = name, .probe = place != name});
  if (const auto old = events_.find(place); is_new && old != events_.end()) {
    found->second.tracepoint = old->second.tracepoint;
    found->second.narrow = old->second.narrow;
  }
  return found->second;
}

void KernelTracing::read_format(const std::string& place, Event& event) const {
  if (!event.tracepoint)
    event.tracepoint =
        std::make_shared<Tracepoint>(event.name.substr(0, event.name.find(':')), format_of(place));
}

KernelTracing::Events KernelTracing::plan_events(const KernelConfig& config, const Probes& probes,
                                                 Warnings& warnings) const {
  Events events;
  for (const std::string& name : config.available) {
    const bool chosen = std::binary_search(config.chosen.begin(), config.chosen.end(), name);
    if (chosen || TracepointReader::names_threads(name)) planned(events, name, name).use.recorded = chosen;
  }
  for (const std::shared_ptr<Probe>& probe : probes) {
    Event& event = planned(events, probe->tracepoint(), probe->spec().event_name());
    read_format(probe->tracepoint(), event);
    event.use.recorded = true;
    if (!probe->warning().empty() && std::ranges::count(warnings, probe->warning()) == 0)
      warnings.push_back(probe->warning());
  }
  return events;
}

KernelTracing::Devices KernelTracing::plan_devices(const KernelConfig& config, const Probes& probes,
                                                   Events& events) const {
  Devices devices;
  for (const wire::DeviceSpec& spec : config.devices) {
    const std::shared_ptr<DeviceTap> known = made_from(devices_, spec);
    DeviceTap& device = *devices.emplace_back(
        known ? known : std::make_shared<DeviceTap>(spec, context_.next_id(), context_.report));
    bool matched = false;
    const auto offer = [&](const std::string& place, const std::string& name) {
      if (!device.wants(name.substr(0, name.find(':')), name.substr(name.find(':') + 1))) return;
      Event& event = planned(events, place, name);
      if (event.use.device != nullptr) throw Error(name + " is given to two devices; narrow their patterns");
      if (event.narrow) throw Error(name + " is being recorded for chosen processes; stop that first");
      read_format(place, event);
      event.use.device = &device;
      event.use.device_schema = device.add_schema(event.tracepoint->schema());
      matched = true;
    };
    for (const std::string& name : config.available) offer(name, name);
    for (const std::shared_ptr<Probe>& probe : probes) offer(probe->tracepoint(), probe->spec().event_name());
    if (!matched) throw Error("no tracepoint matches '" + spec.pattern + "'; `hvtrace list` shows them all");
  }
  return devices;
}

void KernelTracing::plan_groups(const KernelConfig& config, Events& events) const {
  for (auto& [place, event] : events) {
    if (!events_.contains(place))
      event.narrow = !config.processes.empty() && !event.needed_whole() && !passes_any_pid(event.name);
  }
}

void KernelTracing::read_formats(Events& events, Warnings& warnings) const {
  for (auto entry = events.begin(); entry != events.end();) {
    try {
      read_format(entry->first, entry->second);
      ++entry;
    } catch (const Error& error) {
      warnings.push_back("recording without " + entry->second.name + ": " + error.what());
      entry = events.erase(entry);
    }
  }
}

// The symbols are loaded again whenever a tracepoint gains a stack, since its module may be new.
void KernelTracing::plan_stacks(Plan& plan, Warnings& warnings) const {
  const auto gains_stack = [&](const auto& one) {
    return plan.config.wants_stack(one.second.tracepoint->schema()) && one.second.use.recorded &&
           !(events_.contains(one.first) && events_.at(one.first).use.stack);
  };
  if (std::none_of(plan.events.begin(), plan.events.end(), gains_stack)) return;
  try {
    plan.stack_layout.emplace(Tracepoint("ftrace", format_of("ftrace:kernel_stack")));
  } catch (const Error& error) {
    warnings.push_back(std::string("recording without stacks: ") + error.what());
    plan.config.stacks = {};
    return;
  }
  if (plan.stack_names.emplace(read_file("/proc/kallsyms").value_or("")).empty())
    warnings.push_back("stacks have no names; set the sysctl kernel.kptr_restrict below 2");
}

void KernelTracing::plan_settings(const KernelConfig& config, Events& events, Warnings& warnings) const {
  for (auto& [place, event] : events) {
    const Schema& schema = event.tracepoint->schema();
    const std::string name = schema.full_name();
    const bool needed_whole = event.needed_whole();
    event.use.stack = event.use.recorded && config.wants_stack(schema);
    if (event.use.stack && (schema.find(kStackField) || schema.fields.size() == kMaxFields)) {
      warnings.push_back("recording " + name + " without stacks: it has no room for a field 'stack'");
      event.use.stack = false;
    }
    // The kernel would write a stack even for an event that its filter drops.
    const bool thinned = config.condition && !needed_whole && !times_guests(name) && !event.use.stack;
    const std::optional<std::string> filter = thinned ? push_down(*config.condition, *event.tracepoint) : "";
    event.setting = {filter.has_value(), event.use.stack, filter.value_or("")};
    event.use.without_own = event.use.recorded && !config.trace_self && is_system_call(name);
    // One that the user asked for by name stays on for all VMs.
    event.use.for_our_vms =
        times_guests(name) && !needed_whole && !config.filter.passes("kvm", schema.name, false);
  }
}

}  // namespace hvtrace
