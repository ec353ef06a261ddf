// Slices for the kernel's events that Perfetto draws nothing of, or only in its latest releases: block
// requests, timers, a cgroup's reclaim, and system calls whose numbers a trace lacks.
#pragma once

#include "export/perfetto/track_events.hpp"
#include "model/block_requests.hpp"

namespace hvtrace::perfetto {

class KernelSlices {
 public:
  KernelSlices(const Catalog& catalog, Tracks& tracks, TrackEvents& events)
      : catalog_(catalog), tracks_(tracks), events_(events) {}

  // Takes each schema in turn, and then the instants of CPUs.
  void add_schema(const Schema& schema);
  void add(const Event& event) {
    if (const Edge& edge = edges_[raw(event.schema)]; edge.block || edge.pair != nullptr)
      add_edge(event, edge);
  }
  // Records were lost on this lane, so what is open on its machine may have ended unseen.
  void note_gap(LaneId lane);

  struct Pair;

 private:
  struct Edge {
    std::optional<EventRole::Block> block{};
    const Pair* pair = nullptr;
    bool begins = false;
  };
  struct Open {
    Nanos start;
    std::string name;
  };
  // A machine, a pair, and a CPU or a thread.
  using Place = std::tuple<MachineId, const Pair*, int64_t>;

  void add_edge(const Event& event, const Edge& edge);
  void add_block(MachineId machine, const Event& event, const EventRole::Block& fields);
  std::string name_of(const Event& begin, const Pair& pair) const;

  const Catalog& catalog_;
  Tracks& tracks_;
  TrackEvents& events_;
  std::vector<Edge> edges_;  // By schema.
  bool has_raw_calls_ = false;
  std::map<Place, Open> open_;
  std::map<MachineId, BlockTracker> disks_;
};

}  // namespace hvtrace::perfetto
