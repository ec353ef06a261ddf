#include "import/guest_fit.hpp"

#include <algorithm>

#include "import/meaning/meaning.hpp"
#include "model/event_roles.hpp"

namespace hvtrace::import {
namespace {

constexpr Nanos kWidestSearch = 2s;
// Shorter absences of a vCPU say less than drift and the rounding of times take away.
constexpr Nanos kShortestAbsence = 10us;
// After so many runs of a vCPU, the host's trace is taken to say no more. They take 64 MiB.
constexpr size_t kMostRuns = size_t{1} << 22;
// For all records together. A guest that never halts keeps many offsets possible.
constexpr uint64_t kMostComparisons = 200'000'000;
// Each stretch of this length gives its best evidence, if that is no wider than kWidestEvidence.
constexpr Nanos kStretch = 200ms;
constexpr Nanos kWidestEvidence = 5ms;

struct Range {
  Nanos from;
  Nanos to;
};
using Ranges = std::vector<Range>;  // In order, and apart.

void add_range(Ranges& ranges, Range range, Nanos least_gap = 0ns) {
  if (!ranges.empty() && range.from <= ranges.back().to + least_gap) {
    ranges.back().to = std::max(ranges.back().to, range.to);
  } else {
    ranges.push_back(range);
  }
}

std::vector<EventRole> roles_in(const Stage& stage) { return {stage.schemas.begin(), stage.schemas.end()}; }

// When each vCPU may have been in its guest. That includes the times that the host's trace does not cover.
std::map<uint32_t, Ranges> run_times(Stage& host, const TimeMap& map, const HostedVm& vm) {
  struct Vcpu {
    Ranges runs;
    std::optional<Nanos> since = -kNever;
    Nanos last = -kNever;
  };
  std::map<uint32_t, Vcpu> vcpus;
  const std::vector<EventRole> roles = roles_in(host);
  host.for_each([&](const Event& record) {
    const EventRole& role = roles[raw(record.schema)];
    if (role.marks_loss) {
      for (auto& [index, vcpu] : vcpus) vcpu.since = vcpu.since.value_or(vcpu.last);
    }
    const auto thread =
        role.enters_guest || role.exits_guest ? vm.threads.find(record.tid) : vm.threads.end();
    if (thread == vm.threads.end()) return;
    Vcpu& vcpu = vcpus[thread->second];
    if (vcpu.runs.size() == kMostRuns) return;
    const Nanos time = map.time_of(stamp_of(record));
    // An exit may follow an exit, where the kernel left out an entry.
    if (role.exits_guest || vcpu.since)
      add_range(vcpu.runs, {vcpu.since.value_or(vcpu.last), time + record.error}, kShortestAbsence);
    vcpu.since = role.enters_guest ? std::optional(time - record.error) : std::nullopt;
    vcpu.last = time;
  });
  std::map<uint32_t, Ranges> all;
  for (auto& [index, vcpu] : vcpus) {
    add_range(vcpu.runs, {vcpu.since.value_or(vcpu.last), kNever});
    all[index] = std::move(vcpu.runs);
  }
  return all;
}

// The offsets that, after growing by `slack`, put `time` into a run. Each run that is looked at is counted.
Ranges narrowed(const Ranges& offsets, Nanos slack, Nanos time, const Ranges& runs, uint64_t& comparisons) {
  Ranges left;
  for (const Range& offset : offsets) {
    const Range span{time + offset.from - slack, time + offset.to + slack};
    auto run =
        std::partition_point(runs.begin(), runs.end(), [&](const Range& one) { return one.to < span.from; });
    for (++comparisons; run != runs.end() && run->from <= span.to; ++run, ++comparisons)
      add_range(left, {std::max(span.from, run->from) - time, std::min(span.to, run->to) - time});
  }
  return left;
}

}  // namespace

bool has_guest_entries(const Stage& stage) {
  return std::any_of(stage.schemas.begin(), stage.schemas.end(), [](const Schema& schema) {
    return EventRole(schema).enters_guest && schema.find("vcpu_id");
  });
}

std::vector<HostedVm> find_vms(Stage& host) {
  std::map<Pid, HostedVm> by_process;
  const std::vector<EventRole> roles = roles_in(host);
  // Since Linux 5.10 an exit has the id too. It is the better one: LTTng 2.13 writes nonsense in an entry's.
  const bool by_exits = std::any_of(host.schemas.begin(), host.schemas.end(), [](const Schema& schema) {
    return EventRole(schema).exits_guest && schema.find("vcpu_id");
  });
  host.for_each([&](const Event& record) {
    const EventRole& role = roles[raw(record.schema)];
    if (!(by_exits ? role.exits_guest : role.enters_guest) || record.tid <= Tid{0}) return;
    const auto id = number_in(record, host.schemas[raw(record.schema)], "vcpu_id");
    const ThreadName* thread = host.thread(host.machine_of(record.lane), record.tid);
    const Pid process = thread != nullptr ? thread->pid : kNoPid;
    if (id)
      by_process.try_emplace(process, HostedVm{process, {}}).first->second.threads[record.tid] =
          static_cast<uint32_t>(*id);
  });
  std::vector<HostedVm> vms;
  for (auto& [process, vm] : by_process) {
    // KVM's ids can be sparse, and a guest numbers its CPUs in their order.
    std::set<uint32_t> ids;
    for (const auto& [thread, id] : vm.threads) ids.insert(id);
    for (auto& [thread, id] : vm.threads)
      id = static_cast<uint32_t>(std::distance(ids.begin(), ids.find(id)));
    vms.push_back(std::move(vm));
  }
  return vms;
}

// It keeps the set of offsets that are still possible. Each record narrows that, and time widens it by the
// most that clocks can drift. So the true offset never leaves the set.
std::optional<TimeMap> fit_to_run_time(Stage& guest, const TimeMap& rough, Stage& host,
                                       const TimeMap& host_map, const HostedVm& vm) {
  const std::map<uint32_t, Ranges> runs = run_times(host, host_map, vm);
  // An offset that moved all records out of the host's trace could never be ruled out.
  const Nanos overlap = std::min(rough.time_of(guest.last()), host_map.time_of(host.last())) -
                        std::max(rough.time_of(guest.first()), host_map.time_of(host.first()));
  if (overlap <= 0ns) return std::nullopt;
  const Nanos reach = std::min(kWidestSearch, overlap / 2);
  Ranges offsets{{-reach, reach}};
  struct Evidence {
    Stamp stamp;
    Range time;
  };
  std::map<int64_t, Evidence> best;  // By stretch.
  std::optional<Nanos> previous;
  uint64_t comparisons = 0;
  guest.for_each([&](const Event& record) {
    const LaneSpec& lane = guest.lanes[raw(record.lane)].spec;
    const auto vcpu = lane.kind == LaneKind::kCpu ? runs.find(lane.cpu) : runs.end();
    if (vcpu == runs.end() || raw(record.schema) <= raw(Marker::kDetach) || offsets.empty() ||
        comparisons > kMostComparisons)
      return;
    const Nanos time = rough.time_of(stamp_of(record));
    const Nanos drift = (time - previous.value_or(time)) / 1000 * kDefaultMaxDriftPpm / 1000 + 1ns;
    previous = time;
    offsets = narrowed(offsets, drift + record.error, time, vcpu->second, comparisons);
    if (offsets.empty() || offsets.back().to - offsets.front().from > kWidestEvidence) return;
    const Evidence found{stamp_of(record), {time + offsets.front().from, time + offsets.back().to}};
    Evidence& kept = best.try_emplace(time / kStretch, found).first->second;
    if (found.time.to - found.time.from < kept.time.to - kept.time.from) kept = found;
  });
  if (offsets.empty() || best.empty()) return std::nullopt;

  std::vector<SyncPoint> points;
  std::vector<Bracket> brackets;
  // Before the first evidence and after the last, the rough map's rate holds.
  const auto add_point = [&](Stamp stamp, const Evidence& by) {
    const Nanos time =
        by.time.from + (by.time.to - by.time.from) / 2 + rough.time_of(stamp) - rough.time_of(by.stamp);
    const bool rises = points.empty() || (stamp > points.back().stamp && time > points.back().time);
    if (rises) points.push_back({stamp, time});
    return rises;
  };
  add_point(Stamp{raw(guest.first()) - 1}, best.begin()->second);
  for (const auto& [stretch, evidence] : best) {
    // Points that lie close together would give the line between them a wild slope.
    if (!brackets.empty() && evidence.time.from - points.back().time < kStretch / 4) continue;
    if (add_point(evidence.stamp, evidence))
      brackets.push_back({points.back().time, evidence.time.from, evidence.time.to});
  }
  if (brackets.empty()) return std::nullopt;
  add_point(Stamp{raw(guest.last()) + 1}, {points.back().stamp, {points.back().time, points.back().time}});
  TimeMap map(points);
  map.bound_by(brackets, kDefaultMaxDriftPpm);
  return map;
}

}  // namespace hvtrace::import
