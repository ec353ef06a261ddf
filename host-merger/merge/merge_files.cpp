#include "merge/merge_files.hpp"

#include "base/text.hpp"
#include "engine/engine.hpp"
#include "import/staged_slices.hpp"
#include "record/status_sum.hpp"

namespace hvtrace::import {
namespace {

// The engine emits once it has been given this many bytes of events and payloads. It also holds the rest of
// the last piece of each input.
constexpr size_t kRoundBytes = size_t{512} << 10;
// A round visits every source and copies the table of their ledgers, so many sources make rounds longer.
constexpr size_t kRoundBytesOfSource = 128;

// The engine counts what it writes. This adds what only the input knows: its losses, and how it was aligned.
class Provenance final : public Sink {
 public:
  struct Origin {
    struct Part {
      const Stage::Source* source;
      const Aligned* input;
    };

    std::vector<Part> parts;  // One, or one for each host that its guest was on.
    size_t handovers = 0;     // Each ended a part as vanished, and lost nothing.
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
  static SourceStatus status_of(const Origin::Part& part) {
    SourceStatus status = part.source->status;
    status.drift_ppb += part.input->drift_ppb;
    if (status.clock_method.empty()) {
      status.clock_method = part.input->method;
    } else if (!part.input->is_reference) {
      status.clock_method += ", then " + part.input->method;
    }
    return status;
  }

  static SourceStatus status_of(const Origin& origin) {
    if (origin.parts.size() == 1) return status_of(origin.parts.front());
    SourceStatus sum;
    size_t handovers = origin.handovers;
    for (const Origin::Part& part : origin.parts) {
      SourceStatus status = status_of(part);
      if (status.ending == Ending::kVanished && handovers > 0) {
        --handovers;
        status.ending = Ending::kStopped;
      }
      add_status(sum, status);
    }
    return sum;
  }

  void amend(SourceStatus& status) const {
    const Origin& origin = origins[raw(status.source)];
    const SourceStatus counted = std::exchange(status, status_of(origin));
    status.source = counted.source;
    status.ledger.written = counted.ledger.written;
    status.ledger.produced = counted.ledger.produced;
    for (const Fate& fate : kFates) status.ledger.produced += status.ledger.*fate.count;
    if (counted.ending == Ending::kRunning) status.ending = Ending::kRunning;
    status.max_error = origin.max_error;
    status.median_error = std::min(origin.errors.median(), origin.max_error);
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

// The sources and lanes of guests that took their recordings along. Each is one on all hosts, so that a slice
// can begin on one host and end on the next.
struct MigratedSources {
  const std::map<std::string, size_t>& handovers;  // As in Alignment.
  std::map<std::tuple<MachineId, SourceRole, Pid, std::string>, std::pair<SourceId, LaneId>> sources{};
  std::map<std::tuple<SourceId, LaneKind, uint32_t, std::string>, LaneId> lanes{};
};

// One input's way into the engine: maps its ids and times.
class Feed {
 public:
  Feed(const Aligned& input, MergeEngine& engine, Provenance& provenance, MigratedSources& migrated)
      : stage_(*input.stage), map_(input.map), engine_(engine), provenance_(provenance) {
    for (const MachineInfo& machine : stage_.machines) {
      machines_.push_back(machine_named(engine, name_of(stage_, machine)));
      if (!machine.system.release.empty()) engine.describe_machine(machines_.back(), machine.system);
      if (!machine.uuid.empty()) engine.identify_machine(machines_.back(), machine.uuid);
    }
    for (const Stage::Source& source : stage_.sources) add_source(source, input, migrated);
    for (const LaneInfo& lane : stage_.lanes) lanes_.push_back(lane_for(lane, migrated));
    for (const Schema& schema : stage_.schemas) {
      shapes_.push_back(Shape::of(engine.intern(schema), schema));
      names_ends_ |= schema.kind == EventKind::kEnd && schema.name == Stage::kUnnamed;
    }
    map_vcpus();
    runs_.resize(sources_.size());
    // It is not read until the merge reaches it, so inputs that follow one another take no memory meanwhile.
    if (!stage_.empty()) time_ = map_.time_of(reached_ = stage_.first());
  }

  // No later than its next record. After the last, 1 ns past kNever.
  Nanos time() const { return time_; }

  // Whether its next step changes what is known of a thread. The engine passes a name on at once, so it must
  // emit the earlier records first.
  bool names_threads_next() const { return next_naming() <= reached_; }

  struct Submitted {
    size_t records = 0;
    size_t bytes = 0;
  };

  // Gives the engine the names that now hold, and then the records of one piece, up to the next change of
  // name.
  // A piece is read only when it is wanted, so that it is still in the cache when it is converted.
  Submitted step() {
    if (!std::exchange(started_, true)) stage_.sorted().rewind();
    if (left_.empty() && !read_all_) {
      left_ = stage_.sorted().next();
      read_all_ = left_.empty();
      if (read_all_ && open_.turned_away() > 0)
        stage_.warn(format_count(open_.turned_away()) +
                    " slices were open among too many to give their ends a name");
      note_progress();
      if (read_all_ || names_threads_next()) return {};
    }
    const auto count = static_cast<size_t>(name_threads() - left_.begin());
    const Submitted submitted{count, count > 0 ? submit(left_.first(count)) : 0};
    left_ = left_.subspan(count);
    note_progress();
    return submitted;
  }

 private:
  void add_source(const Stage::Source& source, const Aligned& input, MigratedSources& migrated) {
    SourceInfo info = source.info;
    info.machine = machines_[raw(info.machine)];
    const auto handovers = migrated.handovers.find(engine_.catalog().machine(info.machine).name);
    const std::tuple key{info.machine, info.role, info.pid, info.name};
    if (const auto known = migrated.sources.find(key); known != migrated.sources.end()) {
      sources_.push_back(known->second.first);
      markers_.push_back(known->second.second);
      queues_.push_back(engine_.add_lane(sources_.back(), {}));
      provenance_.origins[raw(sources_.back())].parts.push_back({&source, &input});
      provenance_.origins[raw(sources_.back())].handovers = handovers->second;
      return;
    }
    provenance_.origins.push_back({{{&source, &input}}});
    sources_.push_back(engine_.add_source(info, kHostClock, engine_.horizon()));
    markers_.push_back(engine_.catalog().lanes().back().id);
    queues_.push_back(markers_.back());
    // No source holds the horizon: the merge moves it to the earliest record that is still to come.
    engine_.set_watermark(sources_.back(), {kHostClock, as_ticks(kNever)});
    if (handovers != migrated.handovers.end()) migrated.sources[key] = {sources_.back(), markers_.back()};
  }

  LaneId lane_for(const LaneInfo& lane, MigratedSources& migrated) {
    const LaneSpec& spec = lane.spec;
    const SourceId source = sources_[raw(lane.source)];
    if (spec.kind == LaneKind::kMarkers) return markers_[raw(lane.source)];
    const Catalog& catalog = engine_.catalog();
    if (migrated.sources.empty() ||
        !migrated.handovers.contains(catalog.machine(catalog.source(source).machine).name))
      return engine_.add_lane(source, spec);
    const auto [known, is_new] = migrated.lanes.try_emplace({source, spec.kind, spec.cpu, spec.name});
    if (is_new) known->second = engine_.add_lane(source, {spec.kind, spec.name, spec.cpu});
    return known->second;
  }

  void map_vcpus() {
    for (const VcpuInfo& vcpu : stage_.vcpus) {
      const Nanos from = vcpu.from == -kNever ? -kNever : map_.time_of(Stamp{vcpu.from.count()});
      engine_.map_vcpu(machines_[raw(vcpu.machine)], vcpu.index, vcpu.thread, vcpu.emulated, from,
                       machines_[raw(vcpu.host)]);
    }
  }

  void note_progress() {
    if (!left_.empty()) reached_ = stamp_of(left_.front());
    time_ = read_all_ && !names_threads_next() ? kNever + 1ns : map_.time_of(reached_);
  }

  Stamp next_naming() const {
    return named_ < stage_.namings.size() && started_ ? stage_.namings[named_].since : Stamp{INT64_MAX};
  }

  // Gives the names that hold by the next record, and those of new threads in the rest of the piece. Returns
  // the first record at which a known thread changes its name or its process.
  std::span<const Event>::iterator name_threads() {
    for (const Stamp last = left_.empty() ? reached_ : stamp_of(left_.back()); next_naming() <= last;
         ++named_) {
      const auto& [since, info] = stage_.namings[named_];
      const MachineId machine = machines_[raw(info.machine)];
      const ThreadName* known = engine_.catalog().thread(machine, info.thread.tid);
      if (known != nullptr && since > reached_) {
        return std::ranges::lower_bound(left_, since, {}, stamp_of);
      }
      // Another input may know the half that this one lacks.
      ThreadName thread = info.thread;
      if (known != nullptr && thread.pid == kNoPid) thread.pid = known->pid;
      if (known != nullptr && thread.name.empty()) thread.name = known->name;
      if (known != nullptr && known->pid == thread.pid && thread.parent == kNoPid) {
        thread.parent = known->parent;
        thread.cgroup = known->cgroup;
      }
      engine_.name_thread(machine, thread);
    }
    return left_.end();
  }

  // Where a format lets an end go without a name, it gets that of the begin that it closes.
  SchemaId name_end(const Event& record) {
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

  // Returns how many bytes the engine now holds for them.
  size_t submit(std::span<const Event> records) {
    reached_ = stamp_of(records.back());
    const std::optional<Nanos> shift = map_.plain_shift(stamp_of(records.front()), reached_);
    std::vector<SourceId> touched;  // By the stage's ids.
    if (runs_.size() == 1) {
      touched.emplace_back();
      runs_.front().events.assign(records.begin(), records.end());
    } else {
      for (const Event& record : records) {
        const SourceId source = stage_.lanes[raw(record.lane)].source;
        if (runs_[raw(source)].events.empty()) touched.push_back(source);
        runs_[raw(source)].events.push_back(record);
      }
      std::ranges::sort(touched);
    }
    size_t bytes = 0;
    for (const SourceId source : touched) {
      Run run = std::exchange(runs_[raw(source)], {});
      copy_payloads(run);
      place(run, shift, provenance_.origins[raw(sources_[raw(source)])]);
      bytes += run.events.size() * sizeof(Event) + run.words.size() * sizeof(Word);
      engine_.submit_placed(queues_[raw(source)], std::move(run));
    }
    return bytes;
  }

  // Into the run's words, in order. Payloads that lie side by side are copied together.
  static void copy_payloads(Run& run) {
    const Word* start = run.events.front().payload;
    const Word* end = start;
    for (const Event& event : run.events) {
      if (event.payload != end) {
        run.words.insert(run.words.end(), start, end);
        start = event.payload;
      }
      end = event.payload + event.payload_words;
    }
    run.words.insert(run.words.end(), start, end);
  }

  // Converts a record's duration and its fields that are times.
  void convert_readings(const Shape& shape, Stamp stamp, Nanos time, Word* slots) const {
    if (shape.span) slots[0] = Value(map_.time_of(Int128{raw(stamp)} + slots[0]) - time).slot;
    for (uint64_t mask = shape.time_mask; mask != 0; mask &= mask - 1) {
      Word& slot = slots[std::countr_zero(mask)];
      if (slot != 0) slot = Value(map_.time_of(Int128{static_cast<int64_t>(slot)})).slot;
    }
  }

  // Gives the run's events the trace's times, bounds and ids, and their copied payloads.
  void place(Run& run, std::optional<Nanos> shift, Provenance::Origin& origin) {
    // Neighbours mostly have the same bound, so they are tallied together.
    Nanos usual_error{};
    uint64_t with_usual_error = 0;
    const auto tally = [&] {
      if (with_usual_error == 0) return;
      origin.errors.add(usual_error, std::exchange(with_usual_error, 0));
      origin.max_error = std::max(origin.max_error, usual_error);
    };
    Word* slots = run.words.data();
    for (Event& event : run.events) {
      const Shape& shape = shapes_[raw(event.schema)];
      const Nanos time = shift ? event.time + *shift : map_.time_of(stamp_of(event));
      if (shape.span || shape.time_mask != 0) convert_readings(shape, stamp_of(event), time, slots);
      Nanos error = std::min(event.error, kNever);
      // Rounded up, an estimated bound changes seldom, and so costs little to store.
      if (const Nanos added = map_.error_at(time); added != 0ns) {
        error = std::min(error + std::min(rounding_.add(added), kNever), kNever);
      }
      if (raw(event.schema) > raw(Marker::kDetach)) {
        if (error != usual_error) tally();
        usual_error = error;
        ++with_usual_error;
      }
      event.schema = names_ends_ ? name_end(event) : shape.id;
      event.lane = lanes_[raw(event.lane)];
      event.time = time;
      event.error = error;
      event.payload = std::exchange(slots, slots + event.payload_words);
    }
    tally();
  }

  Stage& stage_;
  const TimeMap& map_;
  MergeEngine& engine_;
  Provenance& provenance_;
  // These seven go by the stage's ids.
  std::vector<MachineId> machines_;
  std::vector<SourceId> sources_;
  std::vector<LaneId> markers_;
  std::vector<LaneId> queues_;  // Where each source's records wait in the engine.
  std::vector<LaneId> lanes_;
  std::vector<Shape> shapes_;
  std::vector<Run> runs_;  // Empty between steps.

  bool started_ = false;
  bool read_all_ = false;
  std::span<const Event> left_;  // Of the piece that was read last.
  Stamp reached_{};              // Of the first of those, or else of the last record submitted.
  Nanos time_ = kNever + 1ns;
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
  MergeEngine engine({}, provenance, {start}, alignment.wall_clock ? *alignment.wall_clock + start : 0ns,
                     alignment.wall_clock_error);
  add_host(alignment, engine);
  std::list<Feed> feeds;
  MigratedSources migrated{alignment.handovers};
  for (const Aligned& input : alignment.inputs) feeds.emplace_back(input, engine, provenance, migrated);

  const auto earliest = [&]() -> Feed& {
    return *std::min_element(feeds.begin(), feeds.end(),
                             [](const Feed& a, const Feed& b) { return a.time() < b.time(); });
  };
  const size_t full_round = std::max(kRoundBytes, engine.catalog().sources().size() * kRoundBytesOfSource);
  uint64_t records = 0;
  size_t round_bytes = 0;
  for (Feed* feed = &earliest(); feed->time() <= kNever; feed = &earliest()) {
    if (round_bytes >= full_round || feed->names_threads_next()) {
      // Records at that very time wait for their equals, so that ties go by source. They go now if a name is
      // about to change, or if a long run of equal times would pile up.
      const bool with_equals = feed->names_threads_next() || feed->time() <= engine.horizon();
      engine.advance({std::min(feed->time() + (with_equals ? 1ns : 0ns), kNever)});
      round_bytes = 0;
      if (on_progress) on_progress(records);
    }
    const Feed::Submitted submitted = feed->step();
    records += submitted.records;
    round_bytes += submitted.bytes;
  }
  engine.finish({engine.horizon()});
  return provenance.catalog();
}

}  // namespace hvtrace::import
