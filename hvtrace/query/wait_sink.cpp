#include "query/wait_sink.hpp"

#include "query/outlook.hpp"

namespace hvtrace::query {
namespace {

constexpr std::string_view kWaitSource = "waits";

}  // namespace

void WaitKinds::add(const Expression& condition) {
  for (const std::string& name : texts_compared_with(condition, Property::Key::kName)) add_named(name);
}

bool WaitKinds::add_named(std::string_view name) {
  vcpus |= name == kVcpuWaitEvent;
  requests |= name == kBlockRequestEvent;
  return name == kVcpuWaitEvent || name == kBlockRequestEvent;
}

std::vector<std::string> WaitKinds::patterns() const {
  std::vector<std::string> all;
  if (vcpus) {
    all = {"host/sched:sched_switch",       "host/sched:sched_waking", "host/sched:sched_migrate_task",
           "host/sched:sched_process_exit", "host/cgroup:cpu_quota",   "vm:*"};
  }
  if (requests)
    all.insert(all.end(), {"block:block_rq_insert", "block:block_rq_issue", "block:block_rq_complete"});
  return all;
}

std::vector<Schema> WaitKinds::schemas() const {
  const Field duration{"dur", FieldType::kDuration};
  std::vector<Schema> all;
  if (vcpus) all.push_back({"vcpu", "wait", EventKind::kSpan, {duration, {"vcpu"}, {"throttled_ns"}}});
  if (requests) {
    all.push_back({"block",
                   "request",
                   EventKind::kSpan,
                   {duration,
                    {"dev", FieldType::kUint},
                    {"disk", FieldType::kString},
                    {"operation", FieldType::kString},
                    {"bytes"}}});
  }
  return all;
}

bool is_wait(const Catalog& catalog, const Event& event) {
  const SourceInfo& source = catalog.source_of(event.lane);
  return source.pid == kNoPid && source.user == kNoUid && source.name == kWaitSource &&
         std::ranges::count(WaitKinds{true, true}.schemas(), catalog.schema(event.schema)) > 0;
}

WaitSink::WaitSink(WaitKinds kinds, Sink& next)
    : kinds_(kinds),
      stream_(next),
      vcpus_(catalog_, [this](const VcpuInterval& interval) { add_interval(interval); }),
      requests_(catalog_, [this](MachineId machine, const BlockRequest& request, Nanos error) {
        add_span(ended_, machine, request, error);
      }) {}

void WaitSink::add_span(EventBuffer& spans, const CpuKey& vcpu, const VcpuWait& wait) {
  spans.push(
      {wait.start, 0ns, nullptr, lanes_[raw(vcpu.first)], schemas_.front(), kNoTid, 0, Route::kDeferred},
      std::array<Value, 3>{wait.end - wait.start, vcpu.second, wait.throttled});
}

void WaitSink::add_span(EventBuffer& spans, MachineId machine, const BlockRequest& request, Nanos error) {
  const std::string disk = disk_name(catalog_.machine(machine), request.disk);
  spans.push({request.start, error, nullptr, lanes_[raw(machine)], schemas_.back(), request.submitter, 0,
              Route::kDeferred},
             std::array<Value, 5>{request.end - request.start, raw(request.disk), std::string_view(disk),
                                  name_of(request.operation), bytes_of(request)});
}

// A wait has an interval for each thread that held the CPU meanwhile.
void WaitSink::add_interval(const VcpuInterval& interval) {
  const CpuKey vcpu{interval.vcpu.machine, interval.vcpu.index};
  const bool waits = basic_state(interval.state) == VcpuState::kPreempted;
  if (const auto open = waits_.find(vcpu);
      open != waits_.end() && (!waits || open->second.end != interval.start)) {
    add_span(ended_, vcpu, open->second);
    waits_.erase(open);
  }
  if (!waits) return;
  VcpuWait& wait = waits_.try_emplace(vcpu, VcpuWait{interval.start}).first->second;
  wait.end = interval.end;
  if (interval.state == VcpuState::kThrottled) wait.throttled += interval.end - interval.start;
}

void WaitSink::take(std::span<const Event> events) {
  if (kinds_.vcpus) vcpus_.update(events);
  if (!kinds_.requests) return;
  for (const Event& event : events) {
    const EventRole& role = roles_.of(event);
    requests_.add(event, role);
    const SourceInfo& source = catalog_.source_of(event.lane);
    Nanos& heard = heard_[raw(source.machine)];
    if (source.role == SourceRole::kKernel && !role.marker) heard = std::max(heard, event.time);
  }
}

void WaitSink::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  stream_.pass(batch);
  // All is defined ahead of its use, so that the next sink knows it when it asks for the open waits.
  if (schemas_.empty() && !catalog_.machines().empty()) {
    for (const Schema& schema : kinds_.schemas()) schemas_.push_back(stream_.add_schema(schema));
  }
  for (const MachineInfo& machine : std::span(catalog_.machines()).subspan(lanes_.size()))
    lanes_.push_back(stream_.add_lane(
        stream_.add_source({{}, machine.id, std::string(kWaitSource), SourceRole::kDevice}), {}));
  heard_.resize(lanes_.size(), -kNever);

  std::vector<Event> side(batch->side.begin(), batch->side.end());
  sort_by_time(side);
  take(side);
  take(batch->events);
  vcpus_.catch_up();
  send();
}

void WaitSink::send() {
  stream_.out().write_side(ended_.events());
  ended_.clear();
  stream_.out().send();
}

void WaitSink::finish() {
  vcpus_.finish();
  for (const auto& [vcpu, wait] : std::exchange(waits_, {})) add_span(ended_, vcpu, wait);
  send();
  stream_.out().finish();
}

// A machine that is paused or stalled may have completed its requests long ago, so each counts only up to the
// latest record of its kernel.
void WaitSink::for_each_open(const std::function<void(const Event&)>& visit) {
  EventBuffer open;
  for (const auto& [vcpu, wait] : waits_) add_span(open, vcpu, wait);
  requests_.for_each_in_flight([&](MachineId machine, BlockRequest request) {
    request.end = heard_[raw(machine)];
    if (request.start < request.end) add_span(open, machine, request, 0ns);
  });
  for (const Event& span : open.events()) visit(span);
}

}  // namespace hvtrace::query
