#include "merge/merge_files.hpp"

#include "import/staged_slices.hpp"
#include "engine/engine.hpp"

namespace hvtrace::import {
namespace {

// A round takes this much of one input, so the engine holds at most as much of each.
constexpr size_t kRoundRecords = 8192;
constexpr size_t kRoundWords = size_t{1} << 16;

// The engine counts what it writes. This adds what only the input knows: its losses, and how it was aligned.
class Provenance final : public Sink {
 public:
  struct Origin {
    const Stage::Source* source;
    const Aligned* input;
    ErrorTally errors{};
    Nanos max_error{};
  };

  Provenance(bool absolute_clock, Sink& next) : absolute_clock_(absolute_clock), out_(next) {}

  void write(const SharedBatch& batch) override {
    out_.follow(*batch, [&](Definition& definition) {
      if (auto* trace = std::get_if<TraceInfo>(&definition)) trace->absolute_clock = absolute_clock_;
      if (auto* status = std::get_if<SourceStatus>(&definition)) amend(*status);
      return true;
    });
    out_.write_side(batch->side);
    out_.forward(batch, batch->events, batch->horizon);
  }
  void flush() override { out_.flush(); }
  void finish() override { out_.finish(); }

  const Catalog& catalog() const { return out_.catalog(); }

  std::vector<Origin> origins;  // By source.

 private:
  void amend(SourceStatus& status) const {
    const Origin& origin = origins[raw(status.source)];
    const SourceStatus counted = std::exchange(status, origin.source->status);
    status.source = counted.source;
    status.ledger.written = counted.ledger.written;
    status.ledger.produced = counted.ledger.produced;
    for (const Fate& fate : kFates) status.ledger.produced += status.ledger.*fate.count;
    if (counted.ending == Ending::kRunning) status.ending = Ending::kRunning;
    status.max_error = origin.max_error;
    status.median_error = std::min(origin.errors.median(), origin.max_error);
    status.drift_ppb += origin.input->drift_ppb;
    if (status.clock_method.empty()) {
      status.clock_method = origin.input->method;
    } else if (!origin.input->is_reference) {
      status.clock_method += ", then " + origin.input->method;
    }
  }

  bool absolute_clock_;
  BatchBuilder out_;
};

MachineId machine_named(MergeEngine& engine, const std::string& name) {
  for (const MachineInfo& machine : engine.catalog().machines()) {
    if (machine.name == name) return machine.id;
  }
  return engine.add_machine(name);
}

// --machine names an input's only machine, or else its host.
const std::string& name_of(const Stage& stage, const MachineInfo& machine) {
  const bool own = stage.machines.size() == 1 || machine.name == "host";
  return own && !stage.options().machine.empty() ? stage.options().machine : machine.name;
}

// One input's way into the engine: maps its ids and times.
class Feed {
 public:
  Feed(const Aligned& input, MergeEngine& engine, Provenance& provenance)
      : stage_(*input.stage), map_(input.map), engine_(engine), provenance_(provenance) {
    for (const MachineInfo& machine : stage_.machines) {
      machines_.push_back(machine_named(engine, name_of(stage_, machine)));
      if (!machine.system.release.empty()) engine.describe_machine(machines_.back(), machine.system);
    }
    for (const Stage::Source& source : stage_.sources) {
      SourceInfo info = source.info;
      info.machine = machines_[raw(info.machine)];
      provenance.origins.push_back({&source, &input});
      sources_.push_back(engine.add_source(info, kHostClock, engine.horizon()));
      markers_.push_back(engine.catalog().lanes().back().id);
      // No source holds the horizon: the merge moves it to the earliest record that is still to come.
      engine.set_watermark(sources_.back(), {kHostClock, as_ticks(kNever)});
    }
    for (const LaneInfo& lane : stage_.lanes) {
      const bool markers = lane.spec.kind == LaneKind::kMarkers;
      lanes_.push_back(markers ? markers_[raw(lane.source)]
                               : engine.add_lane(sources_[raw(lane.source)], lane.spec));
    }
    for (const Schema& schema : stage_.schemas) {
      shapes_.push_back(Shape::of(engine.intern(schema), schema));
      names_ends_ |= schema.kind == EventKind::kEnd && schema.name == Stage::kUnnamed;
    }
    map_vcpus();
    stage_.spool.rewind();
    advance();
  }

  // Of its next record; kNever and 1 ns after the last.
  Nanos time() const { return time_; }

  // Returns how many records it gave the engine.
  size_t submit_round() {
    std::map<SourceId, Run> runs;
    size_t records = 0;
    for (size_t words = 0; next_ != nullptr && records < kRoundRecords && words < kRoundWords; advance()) {
      // A round ends where a thread changes its name or its process.
      if (!name_threads(records == 0)) break;
      const SourceId source = sources_[raw(stage_.lanes[raw(next_->record.lane)].source)];
      add(runs[source], provenance_.origins[raw(source)]);
      words += next_->payload.size();
      ++records;
    }
    for (auto& [source, run] : runs) {
      const Word* payload = run.words.data();
      for (Event& event : run.events) event.payload = std::exchange(payload, payload + event.payload_words);
      engine_.submit_placed(source, std::move(run));
    }
    return records;
  }

 private:
  void map_vcpus() {
    if (!stage_.vcpus.empty() && machines_.front() != kHostMachine) {
      return stage_.warn("a trace has one host, so `report` will not show the vCPUs of this second one");
    }
    for (const VcpuInfo& vcpu : stage_.vcpus) {
      engine_.map_vcpu(machines_[raw(vcpu.machine)], vcpu.index, vcpu.thread, vcpu.emulated);
    }
  }

  void advance() {
    next_ = stage_.spool.next();
    time_ = next_ != nullptr ? map_.time_of(next_->record.stamp) : kNever + 1ns;
  }

  // Gives the names that hold by the next record. False if one changes, and `may_change` is not set.
  bool name_threads(bool may_change) {
    for (; named_ < stage_.namings.size() && stage_.namings[named_].since <= next_->record.stamp; ++named_) {
      const ThreadInfo& info = stage_.namings[named_].info;
      const MachineId machine = machines_[raw(info.machine)];
      const ThreadName* known = engine_.catalog().thread(machine, info.thread.tid);
      if (known != nullptr && !may_change) return false;
      // Another input may know the half that this one lacks.
      ThreadName thread = info.thread;
      if (known != nullptr && thread.pid == kNoPid) thread.pid = known->pid;
      if (known != nullptr && thread.name.empty()) thread.name = known->name;
      engine_.name_thread(machine, thread);
    }
    return true;
  }

  // Where a format lets an end go without a name, it gets that of the begin that it closes.
  SchemaId name_end(const Staged& record) {
    const Schema& schema = stage_.schemas[raw(record.schema)];
    const SchemaId own = shapes_[raw(record.schema)].id;
    if (schema.kind == EventKind::kBegin) open_.begin(record.lane, record.tid, record.schema);
    if (schema.kind != EventKind::kEnd) return own;
    const auto* slice = open_.end(record.lane, record.tid, record.schema);
    if (slice == nullptr || schema.name != Stage::kUnnamed) return own;
    const SchemaId begin = slice->schema;
    const auto [named, is_new] = named_ends_.try_emplace({begin, record.schema});
    const Schema& begun = stage_.schemas[raw(begin)];
    if (is_new) named->second = engine_.intern({begun.category, begun.name, EventKind::kEnd, schema.fields});
    return named->second;
  }

  void add(Run& run, Provenance::Origin& origin) {
    const auto& [record, payload] = *next_;
    const Shape& shape = shapes_[raw(record.schema)];
    const size_t start = run.words.size();
    run.words.insert(run.words.end(), payload.begin(), payload.end());
    Word* const slots = run.words.data() + start;
    if (shape.span) slots[0] = Value(map_.time_of(Int128{raw(record.stamp)} + slots[0]) - time_).slot;
    for (uint64_t mask = shape.time_mask; mask != 0; mask &= mask - 1) {
      Word& slot = slots[std::countr_zero(mask)];
      if (slot != 0) slot = Value(map_.time_of(Int128{static_cast<int64_t>(slot)})).slot;
    }
    const Nanos added = map_.error_at(time_);
    // Rounded up, an estimated bound changes seldom, and so costs little to store.
    const Nanos error =
        std::min(record.error + (added == 0ns ? 0ns : std::min(rounding_.add(added), kNever)), kNever);
    if (raw(record.schema) > raw(Marker::kDetach)) {
      origin.errors.add(error);
      origin.max_error = std::max(origin.max_error, error);
    }
    run.events.push_back({time_, error, nullptr, lanes_[raw(record.lane)],
                          names_ends_ ? name_end(record) : shape.id, record.tid,
                          static_cast<uint16_t>(payload.size()), record.route});
  }

  Stage& stage_;
  const TimeMap& map_;
  MergeEngine& engine_;
  Provenance& provenance_;
  // These five go by the stage's ids.
  std::vector<MachineId> machines_;
  std::vector<SourceId> sources_;
  std::vector<LaneId> markers_;
  std::vector<LaneId> lanes_;
  std::vector<Shape> shapes_;

  const Spool::Entry* next_ = nullptr;
  Nanos time_{};
  size_t named_ = 0;
  ErrorTally rounding_;
  bool names_ends_ = false;
  StagedSlices<std::monostate> open_{stage_};
  std::map<std::pair<SchemaId, SchemaId>, SchemaId> named_ends_;
};

// The first machine is the host: one that runs known vCPUs, or else one of that name.
void add_host(const Alignment& alignment, MergeEngine& engine) {
  for (const bool needs_vcpus : {true, false}) {
    for (const Aligned& input : alignment.inputs) {
      for (const MachineInfo& machine : input.stage->machines) {
        const std::string& name = name_of(*input.stage, machine);
        if (needs_vcpus ? input.stage->vcpus.empty() : name != "host") continue;
        engine.add_machine(name);
        return;
      }
    }
  }
}

Nanos start_of(const Alignment& alignment) {
  Nanos start = kNever;
  for (const Aligned& input : alignment.inputs) {
    const Stage& stage = *input.stage;
    if (!stage.empty())
      start = std::min(start,
                       input.map.time_of(std::min(stage.first(), stage.clock.start.value_or(stage.first()))));
  }
  return start == kNever ? 0ns : start;
}

}  // namespace

Catalog merge_files(const Alignment& alignment, Sink& sink,
                    const std::function<void(uint64_t)>& on_progress) {
  const auto is_absolute = [](const Aligned& input) {
    return input.is_reference && input.stage->clock.absolute;
  };
  Provenance provenance(std::any_of(alignment.inputs.begin(), alignment.inputs.end(), is_absolute), sink);
  const Nanos start = start_of(alignment);
  MergeEngine engine({}, provenance, {start}, alignment.wall_clock ? *alignment.wall_clock + start : 0ns);
  add_host(alignment, engine);
  std::list<Feed> feeds;
  for (const Aligned& input : alignment.inputs) feeds.emplace_back(input, engine, provenance);

  const auto earliest = [&]() -> Feed& {
    return *std::min_element(feeds.begin(), feeds.end(),
                             [](const Feed& a, const Feed& b) { return a.time() < b.time(); });
  };
  for (uint64_t records = 0; earliest().time() <= kNever;) {
    records += earliest().submit_round();
    // Records at that very time may go too, or a long run of equal times would pile up.
    if (earliest().time() <= kNever) engine.advance({std::min(earliest().time() + 1ns, kNever)});
    if (on_progress) on_progress(records);
  }
  engine.finish({engine.horizon()});
  return provenance.catalog();
}

}  // namespace hvtrace::import
