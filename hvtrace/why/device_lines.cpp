#include "why/device_lines.hpp"

namespace hvtrace::why {
namespace {

Nanos end_of_span(const Event& event) { return event.time + std::clamp(event.duration(), 0ns, kNever / 2); }

// Of periods that nest, each instant goes to the one that began last.
std::vector<NamedPeriod> innermost(std::vector<NamedPeriod> all) {
  std::ranges::stable_sort(
      all, [](auto& a, auto& b) { return std::pair(a.start, b.end) < std::pair(b.start, a.end); });
  std::vector<NamedPeriod> parts;
  std::vector<const NamedPeriod*> open;
  Nanos reached = -kNever;
  const auto advance_to = [&](Nanos time) {
    while (!open.empty() && reached < time) {
      const NamedPeriod& inner = *open.back();
      const Nanos end = std::min(time, inner.end);
      if (end > reached) parts.push_back({std::exchange(reached, end), end, inner.schema});
      if (inner.end <= time) open.pop_back();
    }
    reached = time;
  };
  for (const NamedPeriod& next : all) {
    advance_to(next.start);
    open.push_back(&next);
  }
  advance_to(kNever);
  return parts;
}

// The name of the innermost slice that the thread was in for half of the period or more, or nothing.
std::string slice_around(const Timeline& timeline, const ThreadRef& thread, Period period) {
  const ThreadSlice* best = nullptr;
  for (const ThreadSlice& slice : timeline.thread(thread).slices) {
    if (length_of(overlap(period, slice)) < length_of(period) / 2) continue;
    if (best == nullptr || std::pair(slice.start, best->end) >= std::pair(best->start, slice.end))
      best = &slice;
  }
  return best != nullptr && length_of(period) > 0ns ? timeline.catalog.schema(best->schema).name : "";
}

}  // namespace

DeviceLines::DeviceLines(const Catalog& catalog, Timeline& line, std::span<const Subject* const> subjects)
    : catalog_(catalog), line_(line) {
  for (size_t i = 0; i < subjects.size(); ++i) {
    if (subjects[i] == nullptr || subjects[i]->vcpu) continue;
    if (subjects[i]->is_idle_gap) {
      keeps_all_slices_ = true;
    } else {
      followed_.emplace_back(catalog, i, subjects[i]->at);
    }
  }
}

void DeviceLines::add(const Event& event, const EventRole& role, MachineId machine, bool on_queue) {
  std::vector<size_t> linked;
  for (Followed& followed : followed_) {
    if (event.time <= followed.until && followed.tracker.update(event, role))
      linked.push_back(followed.subject);
  }
  if (on_queue) {
    if (role.kind == EventKind::kSpan) add_span_on_queue(event, role, machine, std::move(linked));
    return;
  }
  // A note about a command is no submission.
  if (const uint64_t flow = role.flow_of(event);
      flow != 0 &&
      !(role.is_device_call && role.kind == EventKind::kInstant && submissions_.contains(flow))) {
    submissions_.insert_or_assign(flow, Submission{{machine, event.tid}, event.time, role.promises_span});
  }
  if (event.tid != kNoTid && (keeps_all_slices_ || role.waits_for_device)) add_slice(event, role, machine);
}

void DeviceLines::add_slice(const Event& event, const EventRole& role, MachineId machine) {
  if (role.kind == EventKind::kInstant || role.kind == EventKind::kCounter) return;
  std::vector<ThreadSlice>& slices = line_.machines[raw(machine)].threads[event.tid].slices;
  if (role.kind == EventKind::kEnd) {
    const auto ended = open_.end(stack_of(catalog_, event), event.schema);
    if (ended.slice != nullptr) slices[ended.slice->note].end = event.time;
    for (const auto& cut_off : ended.cut_off) slices[cut_off.note].end = slices[cut_off.note].start;
    return;
  }
  if (role.kind == EventKind::kBegin) open_.begin(stack_of(catalog_, event), event.schema) = slices.size();
  slices.push_back({{event.time, role.kind == EventKind::kSpan ? end_of_span(event) : kNever, event.schema},
                    role.flow_of(event),
                    role.waits_for_device});
}

void DeviceLines::add_span_on_queue(const Event& event, const EventRole& role, MachineId machine,
                                    std::vector<size_t> linked) {
  const NamedPeriod span{event.time, end_of_span(event), event.schema};
  if (role.is_part) return line_.labels[event.lane].push_back(span);
  if (role.waits_for_device) {
    if (role.waiter)
      line_.machines[raw(machine)].threads[tid_in(event, *role.waiter)].slices.push_back({span, 0, true});
    return;
  }
  const uint64_t flow = role.flow_of(event);
  Submission submission{{machine, role.submitter ? tid_in(event, *role.submitter) : kNoTid}, event.time};
  if (const auto found = submissions_.find(flow); found != submissions_.end()) {
    found->second.must_have_span = false;
    submission = found->second;
  }
  const Nanos queued =
      role.queued && event.integer(*role.queued) != 0 ? Nanos{event.integer(*role.queued)} : submission.time;
  line_.commands.push_back({span.start, span.end, std::clamp(queued, -kNever, event.time), event.schema,
                            event.lane, ids_.of(catalog_.lane(event.lane).source), submission.thread, flow,
                            role.submitter.has_value(), std::move(linked)});
}

void DeviceLines::finish() {
  for (auto& [lane, labels] : line_.labels) labels = innermost(std::move(labels));
  for (MachineLine& machine : line_.machines) {
    for (auto& [tid, thread] : machine.threads) {
      for (const ThreadSlice& slice : thread.slices) {
        if (slice.waits_for_device) thread.device_waits.push_back({slice.start, slice.end});
      }
      flatten(thread.device_waits);
    }
  }
  for (const auto& [flow, submission] : submissions_) {
    if (submission.must_have_span) line_.spanless_submissions.emplace(submission.time, submission.thread);
  }
}

Feeding feeding_of(const Timeline& timeline, const Subject& gap) {
  const Period period = gap.period();
  Feeding feeding{{gap.at.machine}, period.end};
  const auto command = std::ranges::find_if(timeline.commands, [&](const DeviceCommand& one) {
    return one.lane == gap.lane && one.start == period.end;
  });
  if (command == timeline.commands.end() || command->submitter.tid == kNoTid) return feeding;
  feeding = {command->submitter, command->queued};
  // It has done its part when its call has returned.
  for (const ThreadSlice& slice : timeline.thread(feeding.thread).slices) {
    if (command->flow != 0 && slice.flow == command->flow)
      feeding.submitted = std::max(feeding.submitted, slice.end);
  }
  const auto& spanless = timeline.spanless_submissions;
  const auto doubt = std::find_if(spanless.lower_bound(period.start), spanless.end(),
                                  [&](const auto& one) { return one.second == feeding.thread; });
  if (doubt != spanless.end() && doubt->first < command->queued) feeding.doubt_from = doubt->first;
  const Period starved{std::max(period.start, timeline.window.start),
                       std::min(period.end, feeding.submitted)};
  feeding.inside = slice_around(timeline, feeding.thread, starved);
  return feeding;
}

}  // namespace hvtrace::why
