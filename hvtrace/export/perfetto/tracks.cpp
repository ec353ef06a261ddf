#include "export/perfetto/tracks.hpp"

namespace hvtrace::perfetto {
namespace {

enum DescriptorField : Tag {
  kUuid = 1,
  kTrackName = 2,
  kProcess = 3,
  kParentUuid = 5,
  kCounter = 8,
};
enum OwnerField : Tag { kPid = 1, kProcessName = 6 };
constexpr Tag kCounterCategory = 2;

// Further rows have uuids from here, and no entry among the described tracks.
constexpr uint64_t kFirstRowUuid = uint64_t{1} << 32;

constexpr auto kNothingMore = [](Message&) {};

bool on_thread(const Event& event, const SourceInfo& source) {
  // Perfetto drops events on thread 0, which is the idle thread to it.
  return event.tid > Tid{0} && source.pid > Pid{0};
}

}  // namespace

template <class Make>
Track Tracks::find(MachineId machine, Key key, Make make) {
  auto found = known_.find(key);
  if (found == known_.end()) found = known_.emplace(key, make()).first;
  return {machine, found->second};
}

template <class More>
void Tracks::describe(MachineId machine, TrackUuid uuid, const std::string& name, TrackUuid parent,
                      More more) {
  packets_.add(machine, [&](Message& body) {
    Message descriptor(body, packet::kTrackDescriptor);
    descriptor.add_integer(kUuid, raw(uuid));
    if (!name.empty()) add_text(descriptor, kTrackName, name);
    if (parent != TrackUuid{}) descriptor.add_integer(kParentUuid, raw(parent));
    more(descriptor);
  });
}

template <class More>
TrackUuid Tracks::add(MachineId machine, std::string name, TrackUuid parent, More more) {
  const TrackUuid uuid{described_.size() + 1};
  describe(machine, uuid, name, parent, more);
  described_.push_back({std::move(name), parent});
  return uuid;
}

std::string Tracks::qualified(MachineId machine, const std::string& name) const {
  return machine == kHostMachine ? name : catalog_.machine(machine).name + ":" + name;
}

std::string Tracks::place_of(const Event& event) {
  const SourceInfo& source = catalog_.source_of(event.lane);
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  if (lane.kind == LaneKind::kQueue) return lane.name + " of " + devices_.distinct_name(source.id);
  if (event.tid != kNoTid) {
    const bool has_no_process =
        source.role == SourceRole::kProcess && (source.pid <= Pid{0} || event.tid == Tid{0});
    const ThreadName* thread = has_no_process ? catalog_.thread(source.machine, event.tid) : nullptr;
    return (thread != nullptr && !thread->name.empty() ? thread->name : source.name) + " " +
           std::to_string(raw(event.tid));
  }
  if (lane.kind == LaneKind::kThread && !lane.name.empty()) return lane.name;
  return lane.kind == LaneKind::kCpu ? "CPU " + std::to_string(lane.cpu) + " of " + source.name : source.name;
}

Track Tracks::process(MachineId machine, Pid pid, const std::string& name) {
  return find(machine, {Kind::kProcess, raw(machine), raw(pid)}, [&] {
    return add(machine, "", {}, [&](Message& descriptor) {
      Message owner(descriptor, kProcess);
      owner.add_integer(kPid, raw(pid));
      if (!name.empty()) add_text(owner, kProcessName, qualified(machine, name));
    });
  });
}

// Slices made of the kernel's events go beside their thread's own track, where they cannot cross its calls.
TrackUuid Tracks::add_beside_thread(const Event& event, const SourceInfo& source) {
  const ThreadName* thread = catalog_.thread(source.machine, event.tid);
  if (source.role != SourceRole::kKernel || event.tid <= Tid{0} || thread == nullptr || thread->pid <= Pid{0})
    return add(source.machine, qualified(source.machine, place_of(event)), {}, kNothingMore);
  return add(source.machine, "slices of " + thread->name + " " + std::to_string(raw(event.tid)),
             process(source.machine, thread->pid, "").uuid, kNothingMore);
}

Track Tracks::find_own(const Event& event) {
  const SourceInfo& source = catalog_.source_of(event.lane);
  if (!on_thread(event, source)) {
    return find(source.machine, {Kind::kLane, raw(event.lane), raw(event.tid)}, [&] {
      const bool in_process = source.role == SourceRole::kProcess && source.pid > Pid{0} &&
                              catalog_.lane(event.lane).spec.kind == LaneKind::kThread;
      return in_process ? add(source.machine, place_of(event), process(source).uuid, kNothingMore)
                        : add_beside_thread(event, source);
    });
  }
  const Track track =
      find(source.machine, {Kind::kThread, thread_key(source.machine, event.tid), raw(source.pid)}, [&] {
        // Further rows go under the process.
        const TrackUuid parent = process(source).uuid;
        described_.push_back({place_of(event), parent});
        return TrackUuid{described_.size()};
      });
  return {track.machine, track.uuid, source.pid, event.tid};
}

Track Tracks::mirror(const Event& event) {
  return find(kHostMachine, {Kind::kMirror, raw(event.lane), raw(event.tid)}, [&] {
    const std::string& guest = catalog_.machine(catalog_.source_of(event.lane).machine).name;
    return add(kHostMachine, "guest " + guest + ": " + place_of(event), {}, kNothingMore);
  });
}

Track Tracks::counter(const Event& event, size_t field) {
  const SourceInfo& source = catalog_.source_of(event.lane);
  const bool of_process = on_thread(event, source);
  const uint64_t owner = of_process ? uint64_t{1} << 32 | raw(source.id) : raw(event.lane);
  return find(source.machine, {Kind::kCounter, owner, raw(event.schema) * kMaxFields + field}, [&] {
    const Schema& schema = catalog_.schema(event.schema);
    const std::string name = schema.name + (field == 0 ? "" : " " + schema.fields[field].name);
    const auto as_counter = [&](Message& descriptor) {
      Message counter(descriptor, kCounter);
      if (!schema.category.empty()) add_text(counter, kCounterCategory, schema.category);
    };
    return of_process ? add(source.machine, name, process(source).uuid, as_counter)
                      : add(source.machine, qualified(source.machine, name + " on " + place_of(event)), {},
                            as_counter);
  });
}

Track Tracks::markers(MachineId machine) {
  return find(machine, {Kind::kMarkers, raw(machine), 0}, [&] {
    return add(machine, "hvtrace markers: " + catalog_.machine(machine).name, {}, kNothingMore);
  });
}

Track Tracks::vcpu(const VcpuInfo& info) {
  return find(kHostMachine, {Kind::kVcpu, raw(info.machine), uint64_t{raw(info.host)} << 32 | info.index},
              [&] {
                std::string name =
                    "guest " + catalog_.machine(info.machine).name + ": vCPU " + std::to_string(info.index);
                if (info.host != kHostMachine) name += " on " + catalog_.machine(info.host).name;
                return add(kHostMachine, name, {}, kNothingMore);
              });
}

Track Tracks::kernel_thread(MachineId machine, Tid tid) {
  const ThreadName* known = catalog_.thread(machine, tid);
  if (known != nullptr && known->pid > Pid{0} && tid > Tid{0}) return {machine, {}, known->pid, tid};
  return find(machine, {Kind::kKernelThread, raw(machine), raw(tid)}, [&] {
    return add(
        machine,
        qualified(machine, (known != nullptr ? known->name : "thread") + " " + std::to_string(raw(tid))), {},
        kNothingMore);
  });
}

Track Tracks::timers(MachineId machine, uint32_t cpu) {
  return find(machine, {Kind::kTimers, raw(machine), cpu}, [&] {
    return add(machine, qualified(machine, "timers of CPU " + std::to_string(cpu)), {}, kNothingMore);
  });
}

Track Tracks::disk(MachineId machine, DiskId disk) {
  return find(machine, {Kind::kDisk, raw(machine), raw(disk)}, [&] {
    const std::vector<DiskName>& disks = catalog_.machine(machine).system.disks;
    const auto named =
        std::find_if(disks.begin(), disks.end(), [&](const DiskName& one) { return one.disk == disk; });
    // Perfetto sorts tracks by name. A deep queue makes this one tall, so its name puts it last.
    std::string name = "work of disk " + (named != disks.end() ? named->name : format_disk(disk));
    if (machine != kHostMachine) name += " on " + catalog_.machine(machine).name;
    return add(machine, name, {}, kNothingMore);
  });
}

Track Tracks::explanation(const std::string& name) {
  return {kHostMachine, add(kHostMachine, name, {}, kNothingMore)};
}

Rows::Id Tracks::add_row(Track track) {
  const Described& first = described_[raw(track.uuid) - 1];
  const TrackUuid uuid{kFirstRowUuid + rows_added_++};
  describe(track.machine, uuid, first.name, first.parent, kNothingMore);
  return Rows::Id{raw(uuid)};
}

Track Tracks::row_for(Track track, Nanos start, Nanos end) {
  const Rows::Id row =
      described_[raw(track.uuid) - 1].rows.for_span(start, end, [&] { return add_row(track); });
  return row == Rows::kOwn ? track : Track{track.machine, TrackUuid{raw(row)}};
}

Track Tracks::deep_row(Track track, size_t depth) {
  const Rows::Id row = described_[raw(track.uuid) - 1].rows.at_depth(depth, [&] { return add_row(track); });
  return {track.machine, TrackUuid{raw(row)}};
}

}  // namespace hvtrace::perfetto
