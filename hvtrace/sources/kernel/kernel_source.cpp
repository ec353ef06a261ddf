#include "sources/kernel/kernel_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kPollPeriod = 20ms;
// A round that comes early must not shorten the time that a writer has to commit.
constexpr Nanos kMinTrail = 50ms;
// The first group's lanes have the numbers of their CPUs.
constexpr uint32_t kLanesPerGroup = 1U << 16;
constexpr size_t kMaxRetiredProbes = 1024;

// The host's record of these fits its guests' clocks, so no condition may thin it.
bool times_guests(const std::string& name) { return name == "kvm:kvm_entry" || name == "kvm:kvm_exit"; }

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// The one among `owners` that was made from `spec`, or null.
template <class Owner, class Spec>
std::shared_ptr<Owner> made_from(const std::vector<std::shared_ptr<Owner>>& owners, const Spec& spec) {
  const auto found =
      std::find_if(owners.begin(), owners.end(), [&](auto& one) { return one->spec() == spec; });
  return found == owners.end() ? nullptr : *found;
}

// For the steps of a change that is under way, and cannot be taken back.
template <class Step>
void tolerate(std::vector<std::string>& warnings, Step step) {
  try {
    step();
  } catch (const Error& error) {
    if (!contains(warnings, error.what())) warnings.emplace_back(error.what());
  }
}

void remove_orphans(const std::string& tracefs) {
  remove_orphaned_instances(tracefs);
  remove_orphaned_probes(tracefs);
}

std::vector<uint32_t> checked_cpus(const std::vector<uint32_t>& wanted, const std::vector<uint32_t>& all) {
  for (const uint32_t cpu : wanted) {
    if (!contains(all, cpu)) {
      throw Error("there is no CPU " + std::to_string(cpu) + "; give --cpus some of 0-" +
                  std::to_string(all.back()));
    }
  }
  return wanted.empty() ? all : wanted;
}

}  // namespace

void KernelSource::follow(std::unique_ptr<KernelSource>& source, const wire::Start& request,
                          size_t buffer_bytes, const NextId& next_id, const Reporter& report,
                          Warnings& warnings) {
  KernelConfig config(request);
  const auto without_kernel = [&](const Error& error) {
    if (source) throw Error(error.what());
    if (!config.demand().empty()) throw Error("cannot record '" + config.demand() + "': " + error.what());
    // Only the default set, or a glob over all categories, is known to want the kernel.
    if (config.filter.passes("sched", "sched_switch", true))
      warnings.push_back(std::string("recording without kernel events: ") + error.what());
  };
  const bool has_extras = !config.devices.empty() || !config.probes.empty();
  std::string tracefs;
  if (has_extras || !config.filter.passes_nothing()) {
    std::vector<std::string> available;
    try {
      tracefs = find_tracefs();
      if (!source) remove_orphans(tracefs);
      available = available_tracepoints(tracefs);
    } catch (const Error& error) {
      return without_kernel(error);
    }
    config.choose_from(std::move(available));
  }
  std::unique_ptr<KernelSource> fresh;
  if (has_extras || !config.chosen.empty()) {
    config.cpus = checked_cpus(config.cpus, TraceBuffers(tracefs).cpus());
    try {
      if (!source)
        fresh = std::make_unique<KernelSource>(tracefs, config.cpus, buffer_bytes, next_id, report);
    } catch (const Error& error) {
      return without_kernel(error);
    }
    (fresh ? fresh : source)->change(config, buffer_bytes, warnings);
    if (fresh) source = std::move(fresh);
  } else if (source) {
    std::exchange(source, nullptr)->finish();
  }
  for (std::string& warning : config.in_vain()) warnings.push_back(std::move(warning));
}

wire::Listing KernelSource::list() {
  try {
    return {"kernel", available_tracepoints(find_tracefs())};
  } catch (const Error& error) {
    return {"kernel", {}, error.what()};
  }
}

KernelSource::KernelSource(const std::string& tracefs, const std::vector<uint32_t>& cpus, size_t buffer_bytes,
                           NextId next_id, const Reporter& report)
    : tracefs_(tracefs),
      next_id_(std::move(next_id)),
      id_(next_id_()),
      report_(report),
      reader_({id_, "kernel", SourceRole::kKernel}, report) {
  groups_[0].cover(tracefs, cpus, buffer_bytes);
}

std::string KernelSource::format_of(const std::string& place) const {
  return groups_[0].parts().front().get(folder_of_tracepoint(place) + "/format");
}

KernelSource::Probes KernelSource::plan_probes(const KernelConfig& config) const {
  Probes probes;
  for (const ProbeSpec& spec : config.probes) {
    const std::shared_ptr<Probe> known = made_from(probes_, spec);
    if (!known && retired_.size() >= kMaxRetiredProbes)
      throw Error("1,024 old probes wait to be removed; stop, for a moment, all that use --probe");
    probes.push_back(known ? known : std::make_shared<Probe>(tracefs_, spec));
  }
  return probes;
}

KernelSource::Event& KernelSource::planned(Events& events, const std::string& place,
                                           const std::string& name) const {
  if (const auto found = events.find(place); found != events.end()) return found->second;
  if (const auto old = events_.find(place); old != events_.end())
    return events[place] = {.tracepoint = old->second.tracepoint,
                            .narrow = old->second.narrow,
                            .probe = old->second.probe};
  auto tracepoint = std::make_shared<Tracepoint>(name.substr(0, name.find(':')), format_of(place));
  return events[place] = {.tracepoint = std::move(tracepoint), .probe = place != name};
}

KernelSource::Events KernelSource::plan_events(const KernelConfig& config, const Probes& probes,
                                               Warnings& warnings) const {
  Events events;
  for (const std::string& name : config.available) {
    const bool chosen = std::binary_search(config.chosen.begin(), config.chosen.end(), name);
    try {
      if (chosen || TracepointReader::names_threads(name)) planned(events, name, name).use.recorded = chosen;
    } catch (const Error& error) {
      warnings.push_back("recording without " + name + ": " + error.what());
    }
  }
  for (const std::shared_ptr<Probe>& probe : probes)
    planned(events, probe->tracepoint(), probe->spec().event_name()).use.recorded = true;
  return events;
}

KernelSource::Devices KernelSource::plan_devices(const KernelConfig& config, const Probes& probes,
                                                 Events& events) const {
  Devices devices;
  for (const wire::DeviceSpec& spec : config.devices) {
    const std::shared_ptr<DeviceTap> known = made_from(devices_, spec);
    DeviceTap& device =
        *devices.emplace_back(known ? known : std::make_shared<DeviceTap>(spec, next_id_(), report_));
    bool matched = false;
    const auto offer = [&](const std::string& place, const std::string& name) {
      if (!device.wants(name.substr(0, name.find(':')), name.substr(name.find(':') + 1))) return;
      Event& event = planned(events, place, name);
      if (event.use.device != nullptr) throw Error(name + " is given to two devices; narrow their patterns");
      if (event.narrow) throw Error(name + " is being recorded for chosen processes; stop that first");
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

void KernelSource::plan_settings(const KernelConfig& config, Events& events, Warnings& warnings) const {
  for (auto& [place, event] : events) {
    const Schema& schema = event.tracepoint->schema();
    const std::string name = schema.full_name();
    const bool needed_whole = TracepointReader::names_threads(name) || event.use.device != nullptr;
    event.use.stack = event.use.recorded && config.wants_stack(schema);
    if (event.use.stack && (schema.find(kStackField) || schema.fields.size() == kMaxFields)) {
      warnings.push_back("recording " + name + " without stacks: it has no room for a field 'stack'");
      event.use.stack = false;
    }
    // The kernel would write a stack even for an event that its filter drops.
    const bool thinned = config.condition && !needed_whole && !times_guests(name) && !event.use.stack;
    const std::optional<std::string> filter = thinned ? push_down(*config.condition, *event.tracepoint) : "";
    event.setting = {filter.has_value(), event.use.stack, filter.value_or("")};
    // One that the user asked for by name stays on for all VMs.
    event.for_our_vms =
        times_guests(name) && !needed_whole && !config.filter.passes("kvm", schema.name, false);
    if (!events_.contains(place))
      event.narrow = !config.processes.empty() && !needed_whole && !passes_any_pid(name);
  }
}

void KernelSource::make_room(const Events& events, size_t buffer_bytes, const std::vector<uint32_t>& cpus,
                             Warnings& warnings) {
  for (const auto& [place, event] : events) groups_[event.group()].cover(tracefs_, cpus, buffer_bytes);
  size_t least = SIZE_MAX;
  for (uint32_t group = 0; group < groups_.size(); ++group) {
    for (const EventBuffers::Part& part : groups_[group].parts()) {
      reader_.open(part, part.own_cpus, group * kLanesPerGroup);
      least = std::min(least, part.bytes);
    }
  }
  buffer_pages_ = least / static_cast<size_t>(::getpagesize());
  if (least < buffer_bytes) {
    warnings.push_back("the kernel's buffers stay at " + format_size(least) +
                       ", since growing them would leave a gap; --buffer holds once all that record the "
                       "kernel have been stopped");
  }
}

// Loaded anew for each further tracepoint, in case that its module is new too.
void KernelSource::load_stack_names(const Events& events, Warnings& warnings) {
  const auto has_stack = [](const auto& one) { return one.second.use.stack; };
  const auto gains_stack = [&](const auto& one) {
    return has_stack(one) && !(events_.contains(one.first) && events_.at(one.first).use.stack);
  };
  if (std::none_of(events.begin(), events.end(), gains_stack)) return;
  StackNames names(read_file("/proc/kallsyms").value_or(""));
  if (names.empty()) warnings.push_back("stacks have no names; set the sysctl kernel.kptr_restrict below 2");
  reader_.name_stacks({"ftrace", format_of("ftrace:kernel_stack")}, std::move(names));
}

void KernelSource::apply(const std::string& place, const Event& event) {
  EventBuffers::Setting setting = event.setting;
  if (event.for_our_vms) setting.filter = kvm_filter_;
  groups_[event.group()].change(place, setting);
}

// Those that go are disabled and drained by now, and those that come are not enabled yet.
void KernelSource::switch_probes(Probes probes) {
  bool any_stays = false;
  for (const std::shared_ptr<Probe>& old : std::exchange(probes_, std::move(probes))) {
    any_stays |= contains(probes_, old);
    if (!contains(probes_, old)) retired_.push_back(old);
  }
  if (any_stays || retired_.empty()) return;
  retired_.clear();
  reader_.recount_losses();
}

// The reader must know an event before it comes and until it has gone, and may expect its stack only while
// the kernel writes one.
void KernelSource::switch_events(Events events, Probes probes, Warnings& warnings) {
  const auto apply_all = [&] {
    for (const auto& entry : events_) {
      tolerate(warnings, [&] { apply(entry.first, entry.second); });
      // A whole kernel's tracepoints take seconds.
      poll();
    }
  };
  for (auto& [place, old] : events_) {
    const auto next = events.find(place);
    old.setting = next == events.end() ? EventBuffers::Setting{} : next->second.setting;
    old.setting.stack |= next != events.end() && old.use.stack;
    old.for_our_vms &= next != events.end();
  }
  apply_all();
  drain();
  for (const auto& [place, old] : events_) reader_.use(old.tracepoint, {});
  switch_probes(std::move(probes));
  events_ = std::move(events);
  for (const auto& entry : events_)
    tolerate(warnings, [&] { reader_.use(entry.second.tracepoint, entry.second.use); });
  apply_all();
}

void KernelSource::change(const KernelConfig& config, size_t buffer_bytes, Warnings& warnings) {
  Probes probes = plan_probes(config);
  Events events = plan_events(config, probes, warnings);
  Devices devices = plan_devices(config, probes, events);
  plan_settings(config, events, warnings);
  load_stack_names(events, warnings);
  make_room(events, buffer_bytes, config.cpus, warnings);

  reader_.announce();
  for (const std::shared_ptr<DeviceTap>& device : devices) device->announce();
  // What is in the buffers was recorded under the old choice.
  drain();
  reader_.limit_processes(config.processes);
  tolerate(warnings, [&] {
    for (EventBuffers& group : groups_) group.limit_cpus(config.cpus);
    for (const bool probe : {false, true})
      groups_[Event{.narrow = true, .probe = probe}.group()].limit_processes(config.processes);
  });
  switch_events(std::move(events), std::move(probes), warnings);
  for (const std::shared_ptr<DeviceTap>& device : std::exchange(devices_, devices)) {
    if (!contains(devices, device)) device->finish();
  }
}

void KernelSource::begin() {
  for (EventBuffers& group : groups_) group.set_tracing(true);
  if (!std::exchange(begun_, true)) reader_.name_all_threads();
}

void KernelSource::limit_kvm_events(const std::optional<std::vector<Tid>>& threads) {
  kvm_filter_ = "common_pid < 0";
  for (const Tid thread : threads.value_or(std::vector<Tid>{}))
    kvm_filter_ += "||common_pid==" + std::to_string(raw(thread));
  if (!threads || kvm_filter_.size() > kMaxFilterBytes) kvm_filter_.clear();
  for (const auto& [place, event] : events_) {
    if (event.for_our_vms) apply(place, event);
  }
}

bool KernelSource::drain() {
  const bool filling = reader_.drain(as_ticks(continuous_now())) > std::max<size_t>(2, buffer_pages_ / 4);
  next_poll_ = absolute_now() + (filling ? 0ns : kPollPeriod);
  return filling;
}

bool KernelSource::poll() { return absolute_now() >= next_poll_ && drain(); }

// ftrace has no flag for a writer that has read the clock and not yet committed, so the watermark trails.
void KernelSource::flush(Nanos now) {
  drain();
  const Nanos watermark = std::max(0ns, std::min(std::exchange(previous_flush_, now), now - kMinTrail));
  report_(wire::SourceWatermark{id_, as_ticks(watermark)});
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->flush(watermark);
}

void KernelSource::pause() {
  for (EventBuffers& group : groups_) group.set_tracing(false);
}

void KernelSource::finish() {
  pause();
  drain();
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->finish();
  reader_.finish();
}

}  // namespace hvtrace
