#include "sources/kernel/kernel_tracing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/own_threads.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kDrainPeriodInChange = 20ms;
constexpr Nanos kOwnThreadsPeriod = 1s;
// Replacing a filter takes an RCU grace period, and there may be 700 to replace. A flush spends this long on
// them, and one more.
constexpr Nanos kFilterTime = 2ms;
// A round that comes early must not shorten the time that a writer has to commit.
constexpr Nanos kMinTrail = 50ms;
// The first group's lanes have the numbers of their CPUs.
constexpr uint32_t kLanesPerGroup = 1U << 16;
constexpr size_t kMaxRetiredProbes = 1024;

// The host fits its guests' clocks to these events, so no condition may filter them.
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

}  // namespace

KernelTracing::KernelTracing(const std::string& tracefs, const KernelConfig& config, SourceContext& context)
    : tracefs_(tracefs),
      context_(context),
      id_(context.next_id()),
      reader_({id_, "kernel", SourceRole::kKernel}, context.report) {
  groups_[0].cover(tracefs, config.cpus, config.buffer_bytes);
}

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
  }
  return probes;
}

KernelTracing::Event& KernelTracing::planned(Events& events, const std::string& place,
                                             const std::string& name) const {
  if (const auto found = events.find(place); found != events.end()) return found->second;
  if (const auto old = events_.find(place); old != events_.end())
    return events[place] = {.tracepoint = old->second.tracepoint,
                            .narrow = old->second.narrow,
                            .probe = old->second.probe};
  auto tracepoint = std::make_shared<Tracepoint>(name.substr(0, name.find(':')), format_of(place));
  return events[place] = {.tracepoint = std::move(tracepoint), .probe = place != name};
}

KernelTracing::Events KernelTracing::plan_events(const KernelConfig& config, const Probes& probes,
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

void KernelTracing::plan_settings(const KernelConfig& config, Events& events, Warnings& warnings) const {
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
    event.use.without_own = event.use.recorded && !config.trace_self && is_system_call(name);
    // One that the user asked for by name stays on for all VMs.
    event.for_our_vms =
        times_guests(name) && !needed_whole && !config.filter.passes("kvm", schema.name, false);
    if (!events_.contains(place))
      event.narrow = !config.processes.empty() && !needed_whole && !passes_any_pid(name);
  }
}

void KernelTracing::make_room(const Events& events, size_t buffer_bytes, const std::vector<uint32_t>& cpus,
                              Warnings& warnings) {
  for (const auto& [place, event] : events) groups_[event.group()].cover(tracefs_, cpus, buffer_bytes);
  const auto page_bytes = static_cast<size_t>(::getpagesize());
  size_t least = SIZE_MAX;
  for (uint32_t group = 0; group < groups_.size(); ++group) {
    for (const EventBuffers::Part& part : groups_[group].parts()) {
      reader_.open(part, part.own_cpus, group * kLanesPerGroup, part.bytes / page_bytes);
      least = std::min(least, part.bytes);
    }
  }
  buffer_pages_ = least / page_bytes;
  if (least < buffer_bytes) {
    warnings.push_back("the kernel's buffers stay at " + format_size(least) +
                       ", since growing them would leave a gap; --buffer holds once all that record the "
                       "kernel have been stopped");
  }
}

// The symbols are loaded again whenever a tracepoint gains a stack, since its module may be new.
void KernelTracing::load_stack_names(const Events& events, Warnings& warnings) {
  const auto has_stack = [](const auto& one) { return one.second.use.stack; };
  const auto gains_stack = [&](const auto& one) {
    return has_stack(one) && !(events_.contains(one.first) && events_.at(one.first).use.stack);
  };
  if (std::none_of(events.begin(), events.end(), gains_stack)) return;
  StackNames names(read_file("/proc/kallsyms").value_or(""));
  if (names.empty()) warnings.push_back("stacks have no names; set the sysctl kernel.kptr_restrict below 2");
  reader_.name_stacks({"ftrace", format_of("ftrace:kernel_stack")}, std::move(names));
}

void KernelTracing::apply(const std::string& place, const Event& event) {
  EventBuffers::Setting setting = event.setting;
  if (event.for_our_vms) setting.filter = kvm_filter_;
  // A device needs every entry, and the kernel would write a stack even for one that the filter drops.
  if (event.use.without_own && !own_filter_.empty() && event.use.device == nullptr && !setting.stack) {
    const std::string both = own_filter_ + (setting.filter.empty() ? "" : "&&(" + setting.filter + ")");
    if (both.size() <= kMaxFilterBytes) setting.filter = both;
  }
  groups_[event.group()].change(place, setting);
}

// The old probes are disabled and drained by now, and the new ones are not enabled yet.
void KernelTracing::switch_probes(Probes probes) {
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
void KernelTracing::switch_events(Events events, Probes probes, Warnings& warnings) {
  const auto apply_all = [&] {
    for (const auto& entry : events_) {
      tolerate(warnings, [&] { apply(entry.first, entry.second); });
      // Changing a whole kernel's tracepoints takes seconds, in which the buffers must not overflow.
      if (absolute_now() - drained_at_ >= kDrainPeriodInChange) drain();
    }
  };
  for (auto& [place, old] : events_) {
    const auto next = events.find(place);
    old.setting = next == events.end() ? EventBuffers::Setting{} : next->second.setting;
    old.setting.stack |= next != events.end() && old.use.stack;
    old.for_our_vms &= next != events.end();
    old.use.without_own &= next != events.end() && next->second.use.without_own;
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

void KernelTracing::change(const KernelConfig& config, Warnings& warnings) {
  Probes probes = plan_probes(config);
  Events events = plan_events(config, probes, warnings);
  Devices devices = plan_devices(config, probes, events);
  plan_settings(config, events, warnings);
  load_stack_names(events, warnings);
  make_room(events, config.buffer_bytes, config.cpus, warnings);

  reader_.announce();
  for (const std::shared_ptr<DeviceTap>& device : devices) device->announce();
  // What is in the buffers was recorded under the old choice.
  drain();
  reader_.limit_processes(config.processes);
  chosen_processes_ = config.processes;
  find_own_threads();
  tolerate(warnings, [&] {
    for (EventBuffers& group : groups_) group.limit_cpus(config.cpus);
    for (const bool probe : {false, true})
      groups_[Event{.narrow = true, .probe = probe}.group()].limit_processes(config.processes);
  });
  switch_events(std::move(events), std::move(probes), warnings);
  stale_filters_.clear();
  hides_own_calls_ =
      std::any_of(events_.begin(), events_.end(), [](const auto& one) { return one.second.use.without_own; });
  for (const std::shared_ptr<DeviceTap>& device : std::exchange(devices_, devices)) {
    if (!contains(devices, device)) device->finish();
  }
}

void KernelTracing::begin() {
  for (EventBuffers& group : groups_) group.set_tracing(true);
  if (!std::exchange(begun_, true)) reader_.name_all_threads();
}

void KernelTracing::find_own_threads() {
  const std::vector<Pid> processes = own_processes(context_.own_processes, chosen_processes_);
  reader_.set_own_processes(processes);
  own_threads_found_at_ = absolute_now();
  const std::string filter = filter_without(processes);
  if (std::exchange(own_filter_, filter) == filter) return;
  for (const auto& [place, event] : events_) {
    if (event.use.without_own) stale_filters_.insert(place);
  }
}

void KernelTracing::renew_own_filters() {
  const Nanos began = absolute_now();
  if (began - own_threads_found_at_ >= kOwnThreadsPeriod) find_own_threads();
  // Until a filter is replaced, and if that fails, the reader leaves out the new threads.
  Warnings ignored;
  while (!stale_filters_.empty() && absolute_now() - began < kFilterTime) {
    const std::string place = stale_filters_.extract(stale_filters_.begin()).value();
    tolerate(ignored, [&] { apply(place, events_.at(place)); });
  }
}

void KernelTracing::follow_context() {
  if (hides_own_calls_) find_own_threads();
  const std::optional<std::vector<Tid>>& threads = context_.vcpu_threads;
  kvm_filter_ = "common_pid < 0";
  for (const Tid thread : threads.value_or(std::vector<Tid>{}))
    kvm_filter_ += "||common_pid==" + std::to_string(raw(thread));
  if (!threads || kvm_filter_.size() > kMaxFilterBytes) kvm_filter_.clear();
  for (const auto& [place, event] : events_) {
    if (event.for_our_vms) apply(place, event);
  }
}

size_t KernelTracing::drain() {
  reader_.allow_pages(context_.pass_pages);
  const size_t pages = reader_.drain(as_ticks(continuous_now()));
  drained_at_ = absolute_now();
  return pages;
}

// ftrace has no flag for a writer that has read the clock and not yet committed, so the watermark trails.
void KernelTracing::flush(Nanos now) {
  drain();
  const Nanos watermark = std::max(0ns, std::min(std::exchange(previous_flush_, now), now - kMinTrail));
  context_.report(wire::SourceWatermark{id_, as_ticks(watermark)});
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->flush(watermark);
  if (hides_own_calls_) renew_own_filters();
}

void KernelTracing::pause() {
  for (EventBuffers& group : groups_) group.set_tracing(false);
}

void KernelTracing::finish() {
  pause();
  drain();
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->finish();
  reader_.finish();
}

}  // namespace hvtrace
