// Chooses the track for an event, and describes each track before its first use.
#pragma once

#include <map>
#include <tuple>

#include "export/perfetto/packets.hpp"
#include "export/rows.hpp"
#include "model/device_ids.hpp"
#include "record/catalog.hpp"

namespace hvtrace::perfetto {

enum class TrackUuid : uint64_t {};

// Perfetto keeps machines apart, so a track is known only to the one whose packets describe it.
struct Track {
  MachineId machine{};
  TrackUuid uuid{};
  // A thread's own track is named by these in each event, and has no descriptor: with several machines,
  // Perfetto v47 mixes up the arguments of described thread tracks, and its UI then fails to load the trace.
  Pid pid = kNoPid;
  Tid tid = kNoTid;
};

class Tracks {
 public:
  Tracks(const Catalog& catalog, Packets& packets) : catalog_(catalog), packets_(packets) {}

  // For slices and instants: the event's thread, or its lane.
  Track own(const Event& event) {
    if (raw(event.lane) >= recent_.size()) recent_.resize(catalog_.lanes().size());
    Recent& recent = recent_[raw(event.lane)];
    if (recent.tid != event.tid) recent = {event.tid, find_own(event)};
    return recent.track;
  }
  // A stand-in on the host for a guest's thread or lane, because arrows cannot cross machines.
  Track mirror(const Event& event);
  Track counter(const Event& event, size_t field);
  Track markers(MachineId machine);
  Track vcpu(const VcpuInfo& info);
  // For slices that are derived from the kernel's events. A thread's has no further rows.
  Track kernel_thread(MachineId machine, Tid tid);
  Track timers(MachineId machine, uint32_t cpu);
  Track disk(MachineId machine, DiskId disk);
  // A new one on the host.
  Track explanation(const std::string& name);
  // A track is a stack, so spans that overlap without nesting get further rows. Returns one that is free.
  Track row_for(Track track, Nanos start, Nanos end);
  // The row for a begin or an end that lies inside `depth` others.
  Track row_at(Track track, size_t depth) { return depth < Rows::kDepth ? track : deep_row(track, depth); }

  // Guests' names are part of their tracks', for viewers that show no machines.
  std::string qualified(MachineId machine, const std::string& name) const;

 private:
  enum class Kind : uint8_t {
    kProcess,
    kThread,
    kLane,
    kMirror,
    kCounter,
    kMarkers,
    kVcpu,
    kKernelThread,
    kTimers,
    kDisk
  };
  using Key = std::tuple<Kind, uint64_t, uint64_t>;
  struct Described {
    std::string name;
    TrackUuid parent{};
    Rows rows{};
  };

  struct Recent {
    std::optional<Tid> tid;
    Track track;
  };

  Track find_own(const Event& event);
  template <class More>
  void describe(MachineId machine, TrackUuid uuid, const std::string& name, TrackUuid parent, More more);
  template <class Make>
  Track find(MachineId machine, Key key, Make make);
  template <class More>
  TrackUuid add(MachineId machine, std::string name, TrackUuid parent, More more);
  Track deep_row(Track track, size_t depth);
  Rows::Id add_row(Track track);
  Track process(MachineId machine, Pid pid, const std::string& name);
  Track process(const SourceInfo& source) { return process(source.machine, source.pid, source.name); }
  TrackUuid add_beside_thread(const Event& event, const SourceInfo& source);
  std::string place_of(const Event& event);

  const Catalog& catalog_;
  DeviceIds devices_{catalog_};
  Packets& packets_;
  std::map<Key, TrackUuid> known_;
  std::vector<Described> described_;  // By uuid, less one.
  uint64_t rows_added_ = 0;
  std::vector<Recent> recent_;  // By lane: the last answer of own().
};

}  // namespace hvtrace::perfetto
