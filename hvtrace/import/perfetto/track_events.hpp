// The slices, instants and counters of a Perfetto trace, and the tracks that they lie on.
#pragma once

#include "import/async_slices.hpp"
#include "import/perfetto/clocks.hpp"

namespace hvtrace::import::perfetto {

// For one machine. All its functions throw BadMessage.
class TrackEvents {
 public:
  TrackEvents(Stage& stage, MachineId machine, const Clocks& clocks)
      : stage_(stage), machine_(machine), clocks_(clocks) {}

  void add_track(std::string_view descriptor);
  void add_process(std::string_view descriptor);
  std::pair<Pid, Tid> add_thread(std::string_view descriptor);
  // A name that does not `replace` only stands in until a descriptor gives one.
  void name_process(Pid pid, std::string_view name, bool replace);
  // `stamp` is that of its packet, if that has one.
  void add(std::string_view message, std::optional<Stamp> stamp, Sequence& sequence);
  void finish();

 private:
  struct Track {
    std::string name{};
    uint64_t parent = 0;
    Pid pid = kNoPid;
    Tid tid = kNoTid;
    std::string category{};  // The rest is for counters.
    bool incremental = false;
    int64_t multiplier = 1;
    uint64_t total = 0;
  };
  struct Parts;

  Track& track_of(uint64_t uuid);
  Stamp time_of(const Parts& event, std::optional<Stamp> stamp, Sequence& sequence) const;
  Staged place(const Parts& event, const Sequence& sequence, bool async);
  bool is_derived(const Parts& event, EventKind kind, LaneId lane);
  void start_counter(const Parts& event);
  void add_arguments(std::string_view message, const Sequence& sequence, Staged& record);
  void add_annotation(std::string name, std::string_view annotation, const Sequence& sequence, int depth);
  void add_flow(std::string_view scope, uint64_t id);
  LaneId marker_lane();

  Stage& stage_;
  MachineId machine_;
  const Clocks& clocks_;
  std::string stem_ = stage_.options().stem();
  std::unordered_map<uint64_t, Track> tracks_;
  std::map<Pid, std::string> process_names_;
  std::unordered_map<LaneId, std::vector<bool>>
      open_;  // For our own export: whether each open slice is derived.
  AsyncSlices async_{stage_};
  Draft draft_;
  size_t flows_ = 0;  // Of the draft.
};

}  // namespace hvtrace::import::perfetto
