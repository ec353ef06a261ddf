// Our own trace files. They are already in order, so they are read in place while they are merged.
#include <algorithm>
#include <deque>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

Stamp stamp_at(Nanos time) { return Stamp{std::clamp(time, -kNever, kNever).count()}; }

template <class Id>
bool is_identity(const std::vector<Id>& ids) {
  return std::ranges::all_of(ids,
                             [&](const Id& id) { return raw(id) == static_cast<size_t>(&id - ids.data()); });
}

// Puts a file's catalog on a stage, and keeps the stage's ids for the file's.
class CatalogStager final : public Consumer {
 public:
  explicit CatalogStager(Stage& stage) : stage_(stage) {}

  std::vector<LaneId> lanes;
  std::vector<SchemaId> schemas;

 private:
  void define(const Definition& definition) override {
    std::visit(Overloaded{
                   [&](const TraceInfo& trace) { set_clock(trace); },
                   [&](const MachineInfo& machine) {
                     stage_.machines.resize(std::max<size_t>(stage_.machines.size(), raw(machine.id) + 1));
                     stage_.machines[raw(machine.id)] = machine;
                   },
                   [&](const SourceInfo& source) { stage_.add_source(source); },
                   [&](const LaneInfo& lane) {
                     const bool markers = lane.spec.kind == LaneKind::kMarkers;
                     lanes.push_back(stage_.lane(lane.source, lane.spec, markers ? 0 : raw(lane.id)));
                   },
                   [&](const SchemaInfo& info) { add_schema(info.schema); },
                   [&](const VcpuInfo& vcpu) { stage_.vcpus.push_back(vcpu); },
                   [](const auto&) {},
               },
               definition);
  }

  void consume(std::span<const Event> /*events*/) override {}

  void set_clock(const TraceInfo& trace) {
    const Nanos start = std::clamp(trace.start, -kNever, kNever);
    stage_.clock.start = Stamp{start.count()};
    stage_.clock.absolute = trace.absolute_clock;
    if (trace.wall_clock_at_start > 0ns) {
      stage_.clock.wall_clock = std::min(trace.wall_clock_at_start, kNever) - start;
      stage_.clock.wall_clock_error = trace.wall_clock_error < 0ns ? kNever : trace.wall_clock_error;
    }
  }

  void add_schema(const Schema& schema) {
    const auto end = is_marker(schema) ? stage_.schemas.end() : stage_.schemas.begin();
    const auto known = std::find(stage_.schemas.begin(), end, schema);
    schemas.push_back(known != end ? static_cast<SchemaId>(known - stage_.schemas.begin())
                                   : stage_.add_schema(schema));
  }

  Stage& stage_;
};

// Replays the file a step at a time. It holds a block's worth of memory, and only while it is being read.
class TraceRecords final : public SortedRecords, private Sink {
 public:
  explicit TraceRecords(Stage& stage) : stage_(stage), trace_(stage.options().path) {
    // A replay's first step gives the catalog.
    CatalogStager stager(stage);
    trace_.start_replay(stager)();
    lanes_ = std::move(stager.lanes);
    schemas_ = std::move(stager.schemas);
    same_ids_ = is_identity(lanes_) && is_identity(schemas_);
    for (Stage::Source& source : stage.sources) source.status = trace_.catalog().status(source.info.id);
    if (!trace_.file().ended()) stage.warn("it was cut short; all its whole blocks were read");

    for (const hvt::IndexEntry& block : trace_.file().blocks()) {
      const hvt::BlockHeader& header = block.header;
      if (header.type != hvt::BlockType::kEvents && header.type != hvt::BlockType::kSideEvents) continue;
      if (header.records == 0) continue;
      stage.expect(header.records, stamp_at(Nanos{header.first}), stamp_at(Nanos{header.last}));
    }
  }

  void rewind() override {
    stage_.forget_thread_names();
    reached_ = stamp_at(-kNever);
    waiting_.clear();
    step_ = trace_.start_replay(*this);
  }

  std::span<const Event> next() override {
    for (current_.reset(); !current_ || current_->events.empty(); waiting_.pop_front()) {
      while (waiting_.empty() && step_) {
        if (!step_()) step_ = nullptr;
      }
      if (waiting_.empty()) return end();
      current_ = waiting_.front();
      for (const Definition& definition : current_->definitions) {
        if (const auto* info = std::get_if<ThreadInfo>(&definition)) {
          stage_.name_thread(info->machine, info->thread, reached_);
        }
      }
    }
    reached_ = stamp_at(current_->events.back().time);
    if (same_ids_) return current_->events;
    events_.assign(current_->events.begin(), current_->events.end());
    for (Event& event : events_) {
      event.lane = lanes_[raw(event.lane)];
      event.schema = schemas_[raw(event.schema)];
    }
    return events_;
  }

 private:
  // A replay weaves the side path in, so its batches have ordered events only.
  void write(const SharedBatch& batch) override { waiting_.push_back(batch); }
  void flush() override {}
  void finish() override {}

  std::span<const Event> end() {
    current_.reset();
    events_ = std::vector<Event>();
    if (trace_.damaged_blocks() > 0 && !std::exchange(warned_, true)) {
      stage_.warn(format_count(trace_.damaged_blocks()) + " damaged blocks were left out");
    }
    return {};
  }

  Stage& stage_;
  TraceFile trace_;
  std::vector<LaneId> lanes_;  // By the file's ids.
  std::vector<SchemaId> schemas_;
  bool same_ids_ = false;       // As they are for a file that the merge engine wrote.
  std::function<bool()> step_;  // Empty once the replay has ended.
  std::deque<SharedBatch> waiting_;
  SharedBatch current_;
  std::vector<Event> events_;
  Stamp reached_{};
  bool warned_ = false;
};

}  // namespace

void import_hvt(Stage& stage) { stage.read_in_place(std::make_unique<TraceRecords>(stage)); }

}  // namespace hvtrace::import
