// For a trace that is a later part of a recording, such as a rotated file or a snapshot: of all that the
// recording has defined before, it defines only what the part needs.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "record/batch_builder.hpp"

namespace hvtrace {

// An earlier thread is named once a record refers to it. An earlier program that has ended is defined once it
// has a record. The ledgers of those that have none are added up in one source for each machine, so the sums
// of the part are still those of the recording. Sources and lanes may therefore get other ids.
class TrimSink final : public Sink {
 public:
  explicit TrimSink(Sink& next) : next_(next), out_(next) {}

  // Defines the trace. The batches that follow carry on from `earlier`, with the part's own ledgers. Without
  // this call, a stream passes unchanged.
  void begin(const Catalog& earlier, const TraceInfo& trace);

  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override;

 private:
  struct Lane {
    std::optional<LaneId> id;
    MachineId machine{};
  };
  struct Source {
    std::optional<SourceId> id;
    std::optional<LaneId> first_lane;  // The recording's id of the lane for its markers.
  };

  void define(const Definition& definition);
  void note(const LaneInfo& lane);
  SourceId add_source(SourceInfo info);
  void introduce(SourceId id);
  void introduce(LaneId id);
  void need_thread(MachineId machine, Tid tid);
  void introduce(MachineId machine, Tid tid);
  std::span<const Event> translate(std::span<const Event> events);
  void send_sums();

  Sink& next_;
  BatchBuilder out_;
  bool begun_ = false;
  Catalog catalog_;  // The recording's. Its ids index the next three.
  std::vector<Source> sources_;
  std::vector<Lane> lanes_;
  std::vector<uint64_t> thread_fields_;  // By schema, a bit for each field that holds a thread's id.
  bool renumbered_ = false;              // Whether any lane has another id.
  std::map<MachineId, SourceId> sums_;
  bool sums_changed_ = false;
  std::array<uint64_t, 1024> recent_threads_{};  // Keys of threads that need no further look-up.
  std::vector<Event> translated_;
};

}  // namespace hvtrace
