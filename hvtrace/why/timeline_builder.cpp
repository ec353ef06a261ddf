#include "why/timeline_builder.hpp"

#include "model/stacks.hpp"
#include "model/vcpu_states.hpp"
#include "why/device_lines.hpp"

namespace hvtrace::why {
namespace {

// Further stacks of one window are left out.
constexpr size_t kMostStackBytes = size_t{16} << 20;

// A thread's first record tells what it was doing before.
ThreadState state_before(const ThreadChange& change) {
  if (change.cause.tid == change.tid) return ThreadState::kOnCpu;
  return change.role.wakes ? ThreadState::kAsleep : ThreadState::kRunnable;
}

template <class Item>
Item& follow_on(std::vector<Item>& items, Item next) {
  if (!items.empty()) next.start = items.back().end = std::max(next.start, items.back().start);
  return items.emplace_back(next);
}

// Marks the waits of one thread that a quota explains.
void apply_quotas(ThreadLine& line, std::string_view cgroup, const VmFacts::Quotas& quotas, Period window) {
  std::vector<CpuWait> waits;
  for (const Stretch& stretch : line.stretches) {
    if (stretch.state != ThreadState::kRunnable) continue;
    const Period part = overlap(window, stretch);
    if (waits.empty() || waits.back().end != part.start) waits.push_back({part.start});
    waits.back().end = part.end;
  }
  for (const auto& [path, samples] : quotas) {
    if (!is_within(cgroup, path) || samples.empty()) continue;
    auto after = std::partition_point(samples.begin() + 1, samples.end(),
                                      [&](const QuotaSample& sample) { return sample.time < window.start; });
    for (; after != samples.end() && after[-1].time < window.end; ++after) {
      if (after->throttled_periods <= after[-1].throttled_periods) continue;
      mark_throttled(waits, after[-1], *after);
      line.quota_cgroup = path;
      line.quota = after[-1].quota > 0ns ? after[-1] : *after;
    }
  }
  for (Stretch& stretch : line.stretches) {
    const CpuWait* wait = item_at(waits, std::max(stretch.start, window.start));
    stretch.throttled |= stretch.state == ThreadState::kRunnable && wait != nullptr && wait->throttled;
  }
}

class TimelineBuilder final : public Consumer {
 public:
  TimelineBuilder(const Trace& trace, const Overview& overview, Period window,
                  std::span<const Subject* const> subjects)
      : overview_(overview), states_(trace.catalog.machines().size()), devices_(catalog(), line_, subjects) {
    line_.window = window;
    line_.machines.resize(states_.size());
  }

  void finish() override {
    vcpus_.finish();
    devices_.finish();
    for (const MachineInfo& info : catalog().machines()) {
      MachineLine& machine = line_.machines[raw(info.id)];
      machine.requests = states_[raw(info.id)].blocks.requests();
      const VmFacts::Quotas& quotas = overview_.facts().quotas(info.id);
      for (auto& [tid, thread] : machine.threads) {
        const ThreadName* name = catalog().thread(info.id, tid);
        if (name != nullptr && !quotas.empty()) apply_quotas(thread, name->cgroup, quotas, line_.window);
      }
      for (auto& [index, stretches] : machine.vcpus) flatten(stretches);
    }
    line_.catalog = catalog();
  }

  Timeline take() { return std::move(line_); }

 private:
  struct MachineState {
    BlockTracker blocks;
    std::map<uint32_t, WakeTracker> cpus;
    std::unordered_map<Tid, Nanos> woken_early;  // While they were still on their CPUs.
    size_t gaps_passed = 0;
  };

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      const EventRole& role = roles_.of(event);
      const LaneSpec& lane = catalog().lane(event.lane).spec;
      const MachineId machine = catalog().source_of(event.lane).machine;
      if (event.time >= line_.window.start) vcpus_.update({&event, 1});
      if (role.marker) continue;
      if (role.sign == EventRole::Sign::kSample) {
        const Nanos period = std::clamp(Nanos{event.integer(role.detail)}, 0ns, Nanos{1s});
        line_.machines[raw(machine)].threads[event.tid].samples.push_back(
            {event.time, period, frames_id(event)});
      } else if (lane.kind == LaneKind::kCpu && role.kind == EventKind::kInstant) {
        add_kernel_event(event, role, machine, lane.cpu);
      } else {
        devices_.add(event, role, machine, lane.kind == LaneKind::kQueue);
      }
    }
  }

  // At the end of a gap, what was known before it no longer holds.
  void pass_gaps(MachineId id, Nanos time) {
    MachineState& state = states_[raw(id)];
    const std::vector<Gap>& gaps = overview_.machine(id).gaps;
    if (state.gaps_passed == gaps.size() || gaps[state.gaps_passed].end > time) return;
    while (state.gaps_passed < gaps.size() && gaps[state.gaps_passed].end <= time) ++state.gaps_passed;
    const Gap& gap = gaps[state.gaps_passed - 1];
    if (gap.end < line_.window.start) return;
    threads_.forget(id);
    state.blocks.forget(gap.start);
    state.cpus.clear();
    for (auto& [tid, thread] : line_.machines[raw(id)].threads) {
      if (!thread.stretches.empty() && thread.stretches.back().cpu != kNoCpu)
        follow_on(thread.stretches, {gap.end});
    }
    for (auto& [cpu, turns] : line_.machines[raw(id)].cpus) follow_on(turns, {gap.end, kNever, kNoTid});
  }

  void add_kernel_event(const Event& event, const EventRole& role, MachineId id, uint32_t cpu) {
    using Sign = EventRole::Sign;
    MachineLine& machine = line_.machines[raw(id)];
    MachineState& state = states_[raw(id)];
    pass_gaps(id, event.time);
    std::vector<Turn>& turns = machine.cpus[cpu];
    if (turns.empty()) turns.push_back({-kNever, kNever, kNoTid});
    if (turns.back().thread == kNoTid) turns.back().thread = event.tid;
    if (turns.back().thread != event.tid) follow_on(turns, {event.time, kNever, event.tid});
    if (role.switches) follow_on(turns, {event.time, kNever, role.switches->next_thread(event)});
    // From before the window there is only each CPU's last switch, which says no more than who runs.
    if (event.time < line_.window.start) {
      if (!role.switches || turns.back().thread == Tid{0}) return;
      machine.threads[turns.back().thread].stretches = {
          {.start = event.time, .error = event.error, .cpu = cpu, .state = ThreadState::kOnCpu}};
      return;
    }

    wakes_ = &state.cpus.try_emplace(cpu, overview_.machine(id).has(kInterrupts)).first->second;
    wakes_->update(catalog(), event, role,
                   role.block ? state.blocks.update(catalog(), event, *role.block) : std::nullopt);
    threads_.update(event, role);
    if (role.wakes) {
      const Tid woken = role.wakes->woken_thread(event);
      const std::vector<Stretch>& stretches = machine.threads[woken].stretches;
      if (!stretches.empty() && stretches.back().state == ThreadState::kOnCpu)
        state.woken_early[woken] = event.time;
    } else if (role.sign == Sign::kReclaimBegins || role.sign == Sign::kReclaimEnds) {
      std::vector<Period>& periods = machine.threads[event.tid].reclaiming;
      const bool open = !periods.empty() && periods.back().end == kNever;
      if (role.sign == Sign::kReclaimBegins && open) periods.pop_back();
      if (role.sign == Sign::kReclaimBegins) periods.push_back({event.time, kNever});
      if (role.sign == Sign::kReclaimEnds && periods.empty())
        periods.push_back({line_.window.start, event.time});
      if (role.sign == Sign::kReclaimEnds && open) periods.back().end = event.time;
    } else if (role.sign == Sign::kWritesFileBack) {
      state.blocks.write_back(
          event.tid, overview_.machine(id).page_owners.owner(event.payload[role.detail], event.time));
    } else if (role.sign == Sign::kPageReady) {
      machine.threads[event.tid].pages_ready.push_back(event.time);
    }
  }

  WakeupId add_wakeup(const ThreadChange& change) {
    const Event& event = change.cause;
    const Wake wake = wakes_->explain(event, *change.role.wakes);
    std::vector<Wakeup>& wakeups = line_.machines[raw(change.machine)].wakeups;
    wakeups.push_back({event.time, event.tid, change.tid, catalog().lane(event.lane).spec.cpu,
                       wake.request ? static_cast<RequestId>(*wake.request) : RequestId::kNone,
                       text_id(wake.interrupt), wake.reason});
    return static_cast<WakeupId>(wakeups.size() - 1);
  }

  // The record that ends a stretch can show that it was not what it seemed.
  void amend(std::vector<Stretch>& stretches, const ThreadChange& change) {
    Stretch& last = stretches.back();
    const bool own_record = change.cause.tid == change.tid;
    if (last.state == ThreadState::kUnknown && last.cpu == kNoCpu) {
      const bool could_be_asleep = !own_record && !overview_.machine(change.machine).has(kWakings);
      last.state = could_be_asleep ? ThreadState::kUnknown : state_before(change);
      last.cpu = change.cpu;
      last.error = change.cause.error;
    } else if (own_record && last.state != ThreadState::kOnCpu) {
      // It runs, and nothing says since when.
      last.state = ThreadState::kUnknown;
    } else if (change.state == ThreadState::kOnCpu && last.state == ThreadState::kAsleep) {
      auto& early = states_[raw(change.machine)].woken_early;
      const auto woken = early.extract(change.tid);
      if (woken && stretches.size() > 1 && woken.mapped() >= stretches.end()[-2].start)
        last.state = ThreadState::kRunnable;
    } else if (change.state == ThreadState::kOnCpu && last.state == ThreadState::kRunnable) {
      last.throttled &= change.cause.time - last.start >= kLeastThrottling;
      if (last.cpu != change.cpu) last.cpu = kNoCpu;
    }
  }

  void on_change(const ThreadChange& change) {
    if (change.tid <= Tid{0}) return;
    const Event& event = change.cause;
    ThreadLine& thread = line_.machines[raw(change.machine)].threads[change.tid];
    if (thread.stretches.empty()) thread.stretches.push_back({-kNever});
    amend(thread.stretches, change);

    Stretch next{.start = event.time, .error = event.error, .cpu = change.cpu, .state = change.state};
    Stretch& last = thread.stretches.back();
    if (change.role.wakes && change.state == ThreadState::kRunnable) {
      next.wakeup = last.wakeup = add_wakeup(change);
    } else if (change.role.migrates && change.state == ThreadState::kRunnable) {
      next.wakeup = last.wakeup;
    } else if (const auto& fields = change.role.switches; fields && event.tid == change.tid) {
      next.blocked = fields->leaves_blocked(event);
      next.throttled = change.state == ThreadState::kRunnable && fields->next_thread(event) == Tid{0};
      if (change.state == ThreadState::kAsleep) next.frames = frames_id(event);
    } else if (fields && fields->next_name && thread.name.empty()) {
      thread.name = event.text(catalog().schema(event.schema), *fields->next_name);
    }
    follow_on(thread.stretches, next);
  }

  void on_interval(const VcpuInterval& interval) {
    if (interval.vcpu.host != kHostMachine) return;
    line_.machines[raw(interval.vcpu.machine)].vcpus[interval.vcpu.index].push_back(
        {interval.start, interval.end, text_id(interval.exit_reason), interval.state});
  }

  TextId text_id(std::string_view text) {
    if (text.empty()) return TextId::kNone;
    if (const auto known = text_ids_.find(text); known != text_ids_.end()) return known->second;
    line_.texts.emplace_back(text.substr(0, kMaxNameBytes));
    return text_ids_[line_.texts.back()] = static_cast<TextId>(line_.texts.size() - 1);
  }

  FramesId frames_id(const Event& event) {
    const std::vector<std::string_view> frames = frames_of(catalog(), event);
    if (frames.empty()) return FramesId::kNone;
    std::string key;
    for (const std::string_view frame : frames) key.append(frame).push_back('\0');
    if (const auto known = frames_ids_.find(key); known != frames_ids_.end()) return known->second;
    if (stack_bytes_ > kMostStackBytes) return FramesId::kNone;
    stack_bytes_ += 2 * key.size() + frames.size() * sizeof(std::string);
    line_.stacks.emplace_back(frames.begin(), frames.end());
    return frames_ids_[key] = static_cast<FramesId>(line_.stacks.size() - 1);
  }

  const Overview& overview_;
  Timeline line_;
  std::vector<MachineState> states_;
  EventRoles roles_{catalog()};
  ThreadTracker threads_{catalog(), [this](const ThreadChange& change) { on_change(change); }};
  VcpuTracker vcpus_{catalog(), [this](const VcpuInterval& interval) { on_interval(interval); }};
  WakeTracker* wakes_ = nullptr;  // Of the CPU whose record is being read.
  DeviceLines devices_;
  std::map<std::string, TextId, std::less<>> text_ids_;
  std::unordered_map<std::string, FramesId> frames_ids_;
  size_t stack_bytes_ = 0;
};

}  // namespace

Timeline read_timeline(const Trace& trace, const Overview& overview, Period window,
                       std::span<const Subject* const> subjects) {
  TimelineBuilder builder(trace, overview, window, subjects);
  trace.play(builder, {window.start, window.end, true, true});
  return builder.take();
}

}  // namespace hvtrace::why
