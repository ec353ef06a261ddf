#include "sources/kernel/kernel_tracing.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/own_threads.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kOwnThreadsPeriod = 1s;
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

KernelTracing::KernelTracing(const std::string& tracefs, const KernelConfig& config, SourceContext& context,
                             StepQueue& steps)
    : tracefs_(tracefs),
      context_(context),
      steps_(steps),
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
  for (const std::shared_ptr<Probe>& probe : probes) {
    planned(events, probe->tracepoint(), probe->spec().event_name()).use.recorded = true;
    if (!probe->warning().empty() && !contains(warnings, probe->warning()))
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

void KernelTracing::apply_all() {
  for (const auto& entry : events_) tolerate(problems_, [&] { apply(entry.first, entry.second); });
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

// The reader may expect an event's stack only while the kernel writes one, so stacks stay on for now.
void KernelTracing::wind_down(const Events& next_events) {
  for (auto& [place, old] : events_) {
    const auto next = next_events.find(place);
    const bool stays = next != next_events.end();
    old.setting = stays ? next->second.setting : EventBuffers::Setting{};
    old.setting.stack |= stays && old.use.stack;
    old.for_our_vms &= stays;
    old.use.without_own &= stays && next->second.use.without_own;
  }
  apply_all();
}

void KernelTracing::switch_to(Plan& plan) {
  drain();
  for (const auto& [place, old] : events_) reader_.use(old.tracepoint, {});
  switch_probes(std::move(plan.probes));
  events_ = std::move(plan.events);
  hides_own_calls_ = false;
  for (const auto& entry : events_) {
    tolerate(problems_, [&] { reader_.use(entry.second.tracepoint, entry.second.use); });
    hides_own_calls_ |= entry.second.use.without_own;
  }
  for (const std::shared_ptr<DeviceTap>& device : std::exchange(devices_, std::move(plan.devices))) {
    if (!contains(devices_, device)) device->finish();
  }
}

// The reader must know an event before it comes and until it has gone. So the events that go are disabled
// first, then the reader is told, and then the new events are enabled.
void KernelTracing::change(const KernelConfig& config) {
  HVTRACE_ASSERT(steps_.empty());
  const auto plan = std::make_shared<Plan>();
  plan->probes = plan_probes(config);
  plan->events = plan_events(config, plan->probes, context_.warnings);
  plan->devices = plan_devices(config, plan->probes, plan->events);
  plan_settings(config, plan->events, context_.warnings);
  load_stack_names(plan->events, context_.warnings);
  make_room(plan->events, config.buffer_bytes, config.cpus, context_.warnings);

  reader_.announce();
  for (const std::shared_ptr<DeviceTap>& device : plan->devices) device->announce();
  // What is in the buffers was recorded under the old configuration.
  drain();
  reader_.limit_processes(config.processes);
  chosen_processes_ = config.processes;
  changing_ = true;
  steps_.add_slow([this, cpus = config.cpus] {
    tolerate(problems_, [&] {
      for (EventBuffers& group : groups_) group.limit_cpus(cpus);
      for (const bool probe : {false, true})
        groups_[Event{.narrow = true, .probe = probe}.group()].limit_processes(chosen_processes_);
    });
  });
  // Only now, so that the steps' own thread is among hvtrace's.
  steps_.add_quick([this] { compose_filters(); });
  steps_.add_slow([this, plan] { wind_down(plan->events); });
  steps_.add_quick([this, plan] { switch_to(*plan); });
  steps_.add_slow([this] {
    apply_all();
    for (EventBuffers& group : groups_) tolerate(problems_, [&] { group.set_tracing(true); });
  });
  steps_.add_quick([this] {
    if (!std::exchange(begun_, true)) reader_.name_all_threads();
    for (std::string& problem : std::exchange(problems_, {})) context_.warnings.push_back(std::move(problem));
    changing_ = false;
  });
}

void KernelTracing::compose_filters() {
  kvm_filter_ = "common_pid < 0";
  for (const Tid thread : context_.vcpu_threads.value_or(std::vector<Tid>{}))
    kvm_filter_ += "||common_pid==" + std::to_string(raw(thread));
  if (!context_.vcpu_threads || kvm_filter_.size() > kMaxFilterBytes) kvm_filter_.clear();
  const std::vector<Pid> processes = own_processes(context_.own_processes, chosen_processes_);
  reader_.set_own_processes(processes);
  own_filter_ = filter_without(processes);
  filters_composed_at_ = absolute_now();
}

// Until a filter is replaced, and if that fails, the reader leaves out hvtrace's new threads.
void KernelTracing::follow_context() {
  reader_.set_own_processes(own_processes(context_.own_processes, chosen_processes_));
  if (std::exchange(renewal_queued_, true)) return;
  steps_.add_quick([this] {
    renewal_queued_ = false;
    compose_filters();
  });
  steps_.add_slow([this] {
    Warnings ignored;
    for (const auto& entry : events_) {
      const Event& event = entry.second;
      if (event.for_our_vms || (event.use.without_own && !hurried_))
        tolerate(ignored, [&] { apply(entry.first, event); });
    }
  });
}

void KernelTracing::complete_steps() {
  hurried_ = true;
  steps_.complete([this] { drain(); });
  hurried_ = false;
}

size_t KernelTracing::drain() {
  reader_.allow_pages(context_.pass_pages);
  return reader_.drain(as_ticks(continuous_now()));
}

// ftrace has no flag for a writer that has read the clock and not yet committed, so the watermark trails.
void KernelTracing::flush(Nanos now) {
  drain();
  const Nanos watermark = std::max(0ns, std::min(std::exchange(previous_flush_, now), now - kMinTrail));
  context_.report(wire::SourceWatermark{id_, as_ticks(watermark)});
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->flush(watermark);
  if (!hides_own_calls_ || !steps_.empty() || absolute_now() - filters_composed_at_ < kOwnThreadsPeriod)
    return;
  const std::string before = own_filter_;
  compose_filters();
  if (own_filter_ != before) follow_context();
}

void KernelTracing::pause() {
  complete_steps();
  for (EventBuffers& group : groups_) group.set_tracing(false);
}

void KernelTracing::finish() {
  pause();
  drain();
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->finish();
  reader_.finish();
}

}  // namespace hvtrace
