// Our own trace files.
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

class StagingSink final : public Consumer {
 public:
  explicit StagingSink(Stage& stage) : stage_(stage) {}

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
                     lanes_.push_back(stage_.lane(lane.source, lane.spec, markers ? 0 : raw(lane.id)));
                   },
                   [&](const SchemaInfo& info) { add_schema(info.schema); },
                   [&](const ThreadInfo& info) { stage_.name_thread(info.machine, info.thread, reached_); },
                   [&](const SourceStatus& status) { stage_.sources[raw(status.source)].status = status; },
                   [&](const VcpuInfo& vcpu) { stage_.vcpus.push_back(vcpu); },
                   [](const auto&) {},
               },
               definition);
  }

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      reached_ = Stamp{std::clamp(event.time, -kNever, kNever).count()};
      stage_.add({reached_, lanes_[raw(event.lane)], schemas_[raw(event.schema)], event.tid,
                  std::clamp(event.error, 0ns, kNever), event.route},
                 std::span(event.payload, event.payload_words));
    }
  }

 private:
  void set_clock(const TraceInfo& trace) {
    const Nanos start = std::clamp(trace.start, -kNever, kNever);
    stage_.clock.start = Stamp{start.count()};
    stage_.clock.absolute = trace.absolute_clock;
    if (trace.wall_clock_at_start > 0ns)
      stage_.clock.wall_clock = std::min(trace.wall_clock_at_start, kNever) - start;
  }

  void add_schema(const Schema& schema) {
    const auto end = is_marker(schema) ? stage_.schemas.end() : stage_.schemas.begin();
    const auto known = std::find(stage_.schemas.begin(), end, schema);
    schemas_.push_back(known != end ? static_cast<SchemaId>(known - stage_.schemas.begin())
                                    : stage_.add_schema(schema));
  }

  Stage& stage_;
  std::vector<LaneId> lanes_;  // By the file's ids.
  std::vector<SchemaId> schemas_;
  Stamp reached_{-kNever.count()};
};

}  // namespace

void import_hvt(Stage& stage) {
  TraceFile trace(stage.options().path);
  StagingSink sink(stage);
  trace.replay(sink);
  if (!trace.file().ended()) stage.warn("it was cut short; all its whole blocks were read");
  if (trace.damaged_blocks() > 0)
    stage.warn(format_count(trace.damaged_blocks()) + " damaged blocks were left out");
}

}  // namespace hvtrace::import
