#include "model/block_stream.hpp"

#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kRequestsBetweenClearings = 256;
// A request that is merged into another never completes. The kernel gives up on a real one far sooner.
constexpr Nanos kLongestRequest = 10min;
constexpr size_t kMostInFlight = size_t{1} << 16;

}  // namespace

std::string disk_name(const MachineInfo& machine, DiskId disk) {
  const auto known = std::ranges::find(machine.system.disks, disk, &DiskName::disk);
  return known != machine.system.disks.end() ? known->name : "disk " + format_disk(disk);
}

void BlockStream::add(const Event& event, const EventRole& role) {
  if (!role.block && !role.marker) return;
  const MachineId id = catalog_.source_of(event.lane).machine;
  // Those in flight may have completed unseen.
  if ((role.marks_loss && catalog_.lane(event.lane).spec.kind == LaneKind::kCpu) ||
      (role.sign == EventRole::Sign::kDetached &&
       catalog_.source_of(event.lane).role == SourceRole::kCollector))
    machines_.erase(id);
  if (!role.block) return;
  Machine& machine = machines_[id];
  BlockTracker& tracker = machine.tracker;
  if (const auto index = tracker.update(catalog_, event, *role.block)) {
    const BlockRequest& request = tracker.requests()[*index];
    if (request.start != -kNever && request.start <= request.end) output_(id, request, event.error);
  }
  if (tracker.requests().size() < 2 * machine.in_flight + kRequestsBetweenClearings) return;
  tracker.keep_in_flight(machine.in_flight < kMostInFlight ? event.time - kLongestRequest : event.time);
  machine.in_flight = tracker.requests().size();
}

void BlockStream::for_each_in_flight(const std::function<void(MachineId, const BlockRequest&)>& visit) const {
  for (const auto& entry : machines_) {
    entry.second.tracker.for_each_issued([&](const BlockRequest& request) { visit(entry.first, request); });
  }
}

}  // namespace hvtrace
