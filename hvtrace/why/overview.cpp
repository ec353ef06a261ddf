#include "why/overview.hpp"

namespace hvtrace::why {
namespace {

// A lane's further gaps are joined to its last.
constexpr size_t kMostGapsOfLane = 1024;
// The kernel counts its losses and does not place them, so the marker comes when the full buffer has been
// read. Records from during that reading stand between the two. A loss is taken to reach back one or two
// laps.
constexpr Nanos kLap = 300ms;
constexpr uint16_t kKernelEvidence =
    kSwitches | kWakings | kInterrupts | kBlockRequests | kGuestEntries | kOtherKernelRecords;

uint16_t evidence_in(const EventRole& role) {
  using Sign = EventRole::Sign;
  if (role.switches) return kSwitches;
  if (role.wakes) return role.wakes->context ? kWakings | kWakeContexts : kWakings;
  if (role.sign == Sign::kInterruptBegins || role.sign == Sign::kSoftirqBegins) return kInterrupts;
  if (role.block) return kBlockRequests;
  if (role.enters_guest) return kGuestEntries;
  if (role.sign == Sign::kSample) return kSamples;
  if (role.migrates || role.sign == Sign::kReclaimBegins) return kOtherKernelRecords;
  return role.kind == EventKind::kBegin || role.kind == EventKind::kEnd ? kSliceRecords : 0;
}

}  // namespace

void Overview::follow_catalog() {
  lanes_of_source_.resize(catalog_.sources().size());
  lanes_of_machine_.resize(catalog_.machines().size());
  for (const LaneInfo& lane : std::span(catalog_.lanes()).subspan(lanes_.size())) {
    lanes_of_source_[raw(lane.source)].push_back(lane.id);
    lanes_of_machine_[raw(catalog_.source(lane.source).machine)].push_back(lane.id);
  }
  lanes_.resize(catalog_.lanes().size());
  machines_.resize(catalog_.machines().size());
  while (roles_.size() < catalog_.schemas().size()) {
    const EventRole& role = roles_.emplace_back(catalog_.schemas()[roles_.size()]);
    const bool dirties =
        role.sign == EventRole::Sign::kDirtiesFile || role.sign == EventRole::Sign::kDirtiesTooMuch;
    kinds_.push_back({evidence_in(role), role.marker || role.fact || dirties});
  }
}

// The gap lasts until the lane's next record.
void Overview::open_gap(Lane& lane, Nanos start, bool lost) {
  lane.care_from = -kNever;
  if (!lane.gaps.empty() && (lane.gaps.back().end >= start || lane.gaps.size() == kMostGapsOfLane)) {
    lane.gaps.back().end = kNever;
  } else {
    lane.gaps.push_back({start, kNever, lost});
  }
}

void Overview::add_with_care(const Event& event) {
  const EventRole& role = roles_[raw(event.schema)];
  if (role.marker || role.fact) facts_.update(catalog_, event, role);
  Lane& lane = lanes_[raw(event.lane)];
  if (!role.marker) {
    machines_[raw(catalog_.source_of(event.lane).machine)].page_owners.update(event, role);
    if (!lane.gaps.empty() && lane.gaps.back().end == kNever) lane.gaps.back().end = event.time;
    lane.first = std::min(lane.first, event.time);
    if (event.time >= lane.care_from) {
      lane.before_previous_lap = std::exchange(lane.before_lap, lane.last);
      lane.care_from = event.time + kLap;
    }
    lane.last = event.time;
    lane.evidence |= kinds_[raw(event.schema)].evidence;
    return;
  }
  const bool detached = role.sign == EventRole::Sign::kDetached;
  const SourceInfo& source = catalog_.source_of(event.lane);
  const LaneKind kind = catalog_.lane(event.lane).spec.kind;
  if (role.marks_loss && kind != LaneKind::kMarkers) {
    return open_gap(lane, kind == LaneKind::kCpu ? lane.before_previous_lap : lane.last, true);
  }
  if (!role.marks_loss && !(detached && source.role == SourceRole::kCollector)) return;
  for (const LaneId other :
       detached ? lanes_of_machine_[raw(source.machine)] : lanes_of_source_[raw(source.id)]) {
    Lane& sharing = lanes_[raw(other)];
    if (sharing.first != kNever) open_gap(sharing, sharing.last, !detached);
  }
}

void Overview::add(std::span<const Event> events) {
  follow_catalog();
  for (const Event& event : events) {
    Lane& lane = lanes_[raw(event.lane)];
    const Kind kind = kinds_[raw(event.schema)];
    if (event.time >= lane.care_from || kind.needs_care) [[unlikely]] {
      add_with_care(event);
    } else {
      lane.last = event.time;
      lane.evidence |= kind.evidence;
    }
  }
  for (since_mark_ += events.size(); since_mark_ >= kMarkRecords; since_mark_ -= kMarkRecords) {
    marks_.push_back(events[events.size() - 1 - (since_mark_ - kMarkRecords)].time);
  }
}

void Overview::finish() {
  follow_catalog();
  cpus_with_gaps_.resize(catalog_.sources().size());
  std::vector<Nanos> scheduled_from(machines_.size(), kNever);
  for (const LaneInfo& info : catalog_.lanes()) {
    const Lane& lane = lanes_[raw(info.id)];
    const MachineId id = catalog_.source(info.source).machine;
    Coverage& machine = machines_[raw(id)];
    machine.evidence |= lane.evidence;
    if (!lane.gaps.empty() && info.spec.kind == LaneKind::kCpu)
      cpus_with_gaps_[raw(info.source)].push_back(info.id);
    machine.recorded = {std::min(machine.recorded.start, lane.first),
                        std::max(machine.recorded.end, lane.last)};
    if ((lane.evidence & kSwitches) != 0)
      scheduled_from[raw(id)] = std::min(scheduled_from[raw(id)], lane.first);
    if ((lane.evidence & kKernelEvidence) != 0)
      machine.gaps.insert(machine.gaps.end(), lane.gaps.begin(), lane.gaps.end());
  }
  for (size_t i = 0; i < machines_.size(); ++i) {
    std::vector<Gap>& gaps = machines_[i].gaps;
    for (Gap& gap : gaps) gap.start = std::max(gap.start, scheduled_from[i]);
    gaps.push_back({-kNever, scheduled_from[i]});
    // A thread that keeps its CPU makes no scheduler events, so its machine's other records count too.
    gaps.push_back({machines_[i].has(kSwitches) ? machines_[i].recorded.end : -kNever, kNever});
    flatten(gaps);
  }
}

bool Overview::may_lack_slices(LaneId lane, Period period) const {
  const auto lacks = [&](LaneId id) {
    const std::span<const Gap> gaps = touching(lanes_[raw(id)].gaps, period);
    return std::any_of(gaps.begin(), gaps.end(), [](const Gap& gap) { return gap.lost; });
  };
  // A thread takes its slices from one CPU to another.
  const std::vector<LaneId>& cpus = cpus_with_gaps_[raw(catalog_.lane(lane).source)];
  return lacks(lane) || std::any_of(cpus.begin(), cpus.end(), lacks);
}

Nanos Overview::earlier_by(Nanos time, size_t records) const {
  const auto index =
      static_cast<size_t>(std::lower_bound(marks_.begin(), marks_.end(), time) - marks_.begin());
  const size_t steps = records / kMarkRecords + 1;
  return index < steps ? -kNever : marks_[index - steps];
}

Nanos Overview::later_by(Nanos time, size_t records) const {
  const auto index =
      static_cast<size_t>(std::upper_bound(marks_.begin(), marks_.end(), time) - marks_.begin());
  const size_t steps = records / kMarkRecords;
  return index + steps >= marks_.size() ? kNever : marks_[index + steps];
}

}  // namespace hvtrace::why
