#include "sources/kernel/kernel_tracing.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/own_threads.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kOwnThreadsPeriod = 1s;
// A round that comes early must not shorten the time that a writer has to commit.
constexpr Nanos kMinTrail = 50ms;
// The first group's lanes have the numbers of their CPUs.
constexpr uint32_t kLanesPerGroup = 1U << 16;

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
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

// Empty if they are not known, or are too many for one filter, which holds about 190.
std::string filter_for(const std::optional<std::vector<Tid>>& threads) {
  if (!threads) return {};
  std::string filter = "common_pid < 0";
  for (const Tid thread : *threads) filter += "||common_pid==" + std::to_string(raw(thread));
  return filter.size() <= kMaxFilterBytes ? filter : "";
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

void KernelTracing::open_lanes(bool also_offline) {
  const auto page_bytes = static_cast<size_t>(::getpagesize());
  for (uint32_t group = 0; group < groups_.size(); ++group) {
    for (const EventBuffers::Part& part : groups_[group].parts()) {
      std::vector<uint32_t> cpus = part.own_cpus;
      std::erase_if(cpus, [&](uint32_t cpu) {
        const std::string statistics = "per_cpu/cpu" + std::to_string(cpu) + "/stats";
        return !online_.has(cpu) && (!also_offline || word_after(part.get(statistics), "entries:") == "0");
      });
      reader_.open(part, cpus, group * kLanesPerGroup, part.bytes / page_bytes);
    }
  }
}

void KernelTracing::make_room(const Events& events, size_t buffer_bytes, const std::vector<uint32_t>& cpus,
                              Warnings& warnings) {
  std::array<bool, kGroups> used{};
  for (const auto& entry : events) used[entry.second.group()] = true;
  const EventBuffers::Part* least = &groups_[0].parts().front();
  for (size_t group = 0; group < kGroups; ++group) {
    if (used[group]) groups_[group].cover(tracefs_, cpus, buffer_bytes);
    for (const EventBuffers::Part& part : groups_[group].parts())
      least = part.bytes < least->bytes ? &part : least;
  }
  lanes_missing_ |= online_.refresh();
  open_lanes(false);
  buffer_pages_ = least->bytes / static_cast<size_t>(::getpagesize());
  if (least->bytes >= buffer_bytes) return;
  if (least->asked_bytes >= buffer_bytes) {
    warnings.push_back("the kernel's buffers have " + format_size(least->bytes) +
                       " each, since more would take over half of the available memory; lower --buffer");
  } else {
    warnings.push_back("the kernel's buffers stay at " + format_size(least->bytes) +
                       ", since growing them would leave a gap; --buffer holds once all that record the "
                       "kernel have been stopped");
  }
}

// The kernel records a CPU from its first moment online, and the watermark trails by a flush. So a lane that
// is opened at the next flush has no gap, and is not late.
bool KernelTracing::follow_cpus() {
  const bool changed = online_.refresh();
  if (!changed && !lanes_missing_) return false;
  try {
    open_lanes(false);
    lanes_missing_ = false;
  } catch (const Error& error) {
    lanes_missing_ = true;
    if (changed)
      context_.report(wire::Warning{std::string("a new CPU is not recorded yet: ") + error.what()});
  }
  reader_.announce();
  return true;
}

EventBuffers::Setting KernelTracing::setting_of(const Event& event) const {
  EventBuffers::Setting setting = event.setting;
  if (event.use.for_our_vms) setting.filter = kvm_filter_;
  // A device needs every entry, and the kernel would write a stack even for one that the filter drops.
  if (event.use.without_own && !own_filter_.empty() && event.use.device == nullptr && !setting.stack) {
    const std::string both = own_filter_ + (setting.filter.empty() ? "" : "&&(" + setting.filter + ")");
    if (both.size() <= kMaxFilterBytes) setting.filter = both;
  }
  return setting;
}

void KernelTracing::share_filters() {
  std::array<EventBuffers::Settings, kGroups> wanted;
  for (const auto& [place, event] : events_) wanted[event.group()][place] = setting_of(event);
  for (size_t group = 0; group < kGroups; ++group) groups_[group].share_filters(wanted[group]);
}

void KernelTracing::apply(const std::string& place, const Event& event) {
  groups_[event.group()].change(place, setting_of(event));
}

void KernelTracing::apply_all() {
  share_filters();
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
    old.use.for_our_vms &= stays;
    old.use.without_own &= stays && next->second.use.without_own;
  }
  apply_all();
}

void KernelTracing::switch_to(Plan& plan) {
  drain();
  for (const auto& [place, old] : events_) reader_.use(old.tracepoint, {});
  reader_.expect_stacks(Ticks{UINT64_MAX});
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
  const auto plan = std::make_shared<Plan>(Plan{config});
  plan->probes = plan_probes(config);
  plan->events = plan_events(config, plan->probes, context_.warnings);
  plan->devices = plan_devices(config, plan->probes, plan->events);
  plan_groups(config, plan->events);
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
  // All formats, or the kernel's symbols, can take seconds to read, and the loop must go on answering.
  steps_.add_slow([this, plan] {
    read_formats(plan->events, problems_);
    plan_stacks(*plan, problems_);
    plan_settings(plan->config, plan->events, problems_);
  });
  steps_.add_quick([this, plan] {
    // A tracepoint that stays gets its stack in the very next step.
    if (plan->stack_layout && plan->stack_names)
      reader_.name_stacks(*plan->stack_layout, std::move(*plan->stack_names));
    // Only now, so that the steps' own thread is among hvtrace's.
    compose_filters();
  });
  steps_.add_slow([this, plan] { wind_down(plan->events); });
  steps_.add_quick([this, plan] { switch_to(*plan); });
  steps_.add_slow([this] {
    apply_all();
    for (EventBuffers& group : groups_) tolerate(problems_, [&] { group.set_tracing(true); });
  });
  steps_.add_quick([this] {
    reader_.expect_stacks(as_ticks(continuous_now()));
    if (!std::exchange(begun_, true)) reader_.name_all_threads();
    for (std::string& problem : std::exchange(problems_, {})) context_.warnings.push_back(std::move(problem));
    changing_ = false;
  });
}

// The reader leaves out what the kernel's filters cannot: hvtrace's new threads, until a filter is replaced
// and if that fails, and other VMs' vCPUs, if ours are too many for a filter.
void KernelTracing::filter_in_reader() {
  reader_.set_own_processes(own_processes(context_.own_processes, chosen_processes_));
  const std::optional<std::vector<Tid>>& vcpus = context_.vcpu_threads;
  reader_.limit_vcpus(vcpus && filter_for(vcpus).empty() ? *vcpus : std::vector<Tid>{});
}

void KernelTracing::compose_filters() {
  filter_in_reader();
  kvm_filter_ = filter_for(context_.vcpu_threads);
  own_filter_ = filter_without(own_processes(context_.own_processes, chosen_processes_));
  filters_composed_at_ = absolute_now();
}

// Changes that come while a renewal waits its turn share that one's writes.
void KernelTracing::follow_context() {
  filter_in_reader();
  if (std::exchange(renewal_queued_, true)) return;
  steps_.add_quick([this] {
    renewal_queued_ = false;
    compose_filters();
  });
  steps_.add_slow([this] {
    Warnings ignored;
    share_filters();
    for (const auto& entry : events_) {
      const Event& event = entry.second;
      if (event.use.for_our_vms || (event.use.without_own && !hurried_))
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
  if (changing_ && steps_.made_progress()) context_.report(wire::Starting{});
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
  // A CPU may have come and gone between two flushes.
  online_.refresh();
  Warnings problems;
  tolerate(problems, [&] { open_lanes(true); });
  for (const std::string& problem : problems)
    context_.report(wire::Warning{"a CPU was not recorded: " + problem});
  reader_.announce();
  drain();
  for (const std::shared_ptr<DeviceTap>& device : devices_) device->finish();
  reader_.finish();
}

}  // namespace hvtrace
