#include "import/stage.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/time_map.hpp"
#include "record/catalog.hpp"

namespace hvtrace::import {
namespace {

constexpr uint64_t kReportedRejections = 10;
constexpr size_t kMaxMachines = 4096;
// Past kMaxSchemasPerSource, new names share a few schemas. This many are room for those.
constexpr size_t kSpareSchemas = 4096;
// Of a table, without its text.
constexpr size_t kBytesOfEntry = 96;

void require_room(size_t used, size_t limit, const char* what) {
  if (used >= limit)
    throw Error("it has more than " + format_count(limit) + " " + what + "; merge a part of it");
}

class AmendedRecords final : public SortedRecords {
 public:
  AmendedRecords(std::unique_ptr<SortedRecords> records, std::function<bool(Event&)> amend)
      : records_(std::move(records)), amend_(std::move(amend)) {}

  void rewind() override { records_->rewind(); }
  std::span<const Event> next() override {
    for (kept_.clear(); kept_.empty();) {
      const std::span<const Event> piece = records_->next();
      if (piece.empty()) break;
      for (Event record : piece) {
        if (amend_(record)) kept_.push_back(record);
      }
    }
    return kept_;
  }

 private:
  std::unique_ptr<SortedRecords> records_;
  std::function<bool(Event&)> amend_;
  std::vector<Event> kept_;
};

}  // namespace

Stage::Stage(InputOptions options, Warn warn)
    : schemas(marker_schemas()), options_(std::move(options)), warn_(std::move(warn)) {}

MachineId Stage::machine(std::string_view name) {
  name = name.substr(0, kMaxNameBytes);
  for (const MachineInfo& known : machines) {
    if (known.name == name) return known.id;
  }
  require_room(machines.size(), kMaxMachines, "machines");
  machines.push_back({static_cast<MachineId>(machines.size()), std::string(name)});
  return machines.back().id;
}

SourceId Stage::add_source(SourceInfo info) {
  require_room(sources.size(), kMaxSources, "sources");
  info.id = static_cast<SourceId>(sources.size());
  sources.push_back({info, lane(info.id, {LaneKind::kMarkers})});
  return info.id;
}

SourceId Stage::source(MachineId machine, std::string_view name, SourceRole role, Pid pid) {
  const auto [entry, is_new] =
      sources_by_name_.try_emplace({machine, pid, std::string(name.substr(0, kMaxNameBytes))});
  if (is_new) entry->second = add_source({{}, machine, std::get<std::string>(entry->first), role, pid});
  return entry->second;
}

LaneId Stage::lane(SourceId source, const LaneSpec& spec, int64_t key) {
  const auto [entry, is_new] =
      lanes_by_spec_.try_emplace({source, key, spec.kind, spec.cpu, spec.name.substr(0, kMaxNameBytes)});
  if (is_new) {
    require_room(lanes.size(), kMaxLanes, "threads, CPUs and queues");
    entry->second = static_cast<LaneId>(lanes.size());
    lanes.push_back(
        {entry->second,
         source,
         {spec.kind, spec.name.substr(0, kMaxNameBytes), spec.cpu, spec.resent_link, spec.resent_frame}});
  }
  return entry->second;
}

void Stage::count_name(size_t bytes) {
  names_bytes_ += kBytesOfEntry + bytes;
  if (names_bytes_ > kMaxNamesBytes)
    throw Error("its names of events, fields and threads take more than " + format_size(kMaxNamesBytes) +
                "; merge a part of it");
}

SchemaId Stage::add_schema(Schema schema) {
  // The key by which it is found has its names again.
  size_t bytes = sizeof schema + 2 * (schema.category.size() + schema.name.size());
  for (const Field& field : schema.fields) bytes += sizeof field + 2 * field.name.size();
  count_name(bytes);
  schemas.push_back(std::move(schema));
  return static_cast<SchemaId>(schemas.size() - 1);
}

void Stage::name_thread(MachineId machine, const ThreadName& thread, Stamp since) {
  ThreadName kept{thread.tid, thread.pid, thread.name.substr(0, kMaxNameBytes), thread.parent,
                  thread.cgroup.substr(0, kMaxNameBytes)};
  const auto [entry, is_new] = threads_.try_emplace(thread_key(machine, thread.tid));
  if (!is_new && entry->second == kept) return;
  const size_t before = names_bytes_;
  count_name((is_new ? sizeof kept : 0) + 2 * (kept.name.size() + kept.cgroup.size()));
  thread_names_bytes_ += names_bytes_ - before;
  entry->second = kept;
  namings.push_back({since, {machine, std::move(kept)}});
}

const ThreadName* Stage::thread(MachineId machine, Tid tid) const {
  const auto found = threads_.find(thread_key(machine, tid));
  return found != threads_.end() ? &found->second : nullptr;
}

void Stage::learn_thread(MachineId machine, ThreadName thread, Stamp since) {
  if (thread.withdrawn()) return;
  const ThreadName* known = this->thread(machine, thread.tid);
  if (known == nullptr) return name_thread(machine, thread);
  const bool only_adds = (known->name.empty() || thread.name.empty() || known->name == thread.name) &&
                         (known->pid == kNoPid || thread.pid == kNoPid || known->pid == thread.pid);
  if (thread.pid == kNoPid) thread.pid = known->pid;
  if (thread.name.empty()) thread.name = known->name;
  if (thread.parent == kNoPid && thread.pid == known->pid) thread.parent = known->parent;
  if (thread == *known) return;
  if (!only_adds) renamed_.insert(thread_key(machine, thread.tid));
  name_thread(machine, thread,
              renamed_.contains(thread_key(machine, thread.tid)) ? since : Stamp{-kNever.count()});
}

void Stage::warn_once(const std::string& text) {
  if (warned_.insert(text).second) warn(text);
}

void Stage::take_counter_as_period() {
  if (options_.bits == 64) return;
  if (!options_.rate)
    throw UsageError("its times are no ticks, so --bits needs the --rate of the counter behind them");
  options_.wrap = TimeMap({}, *options_.rate).time_of(Int128{1} << options_.bits);
  options_.rate.reset();
  options_.bits = 64;
}

void Stage::note_wrap(int64_t gap) {
  ++wraps_;
  longest_wrap_ = std::max(longest_wrap_, gap);
}

void Stage::report_wraps() const {
  const std::string gap = rate() ? format_duration(TimeMap({}, *rate()).time_of(Stamp{longest_wrap_}))
                                 : format_count(static_cast<uint64_t>(longest_wrap_)) + " ticks";
  warn("its clock is taken to wrap " + (wraps_ == 1 ? "once" : format_count(wraps_) + " times") +
       ", with up to " + gap + " between the records on either side; a restart would look the same");
}

void Stage::add(const Staged& record, std::span<const Word> payload) {
  relay_ ? relay_(record, payload) : spool_->add(record, payload);
  first_ = std::min(first_, record.stamp);
  last_ = std::max(last_, record.stamp);
  if (raw(record.schema) <= raw(Marker::kDetach)) return;
  if (++records_ % 8192 == 0 && on_progress) on_progress();
}

void Stage::amend_records(std::function<bool(Event&)> amend) {
  in_place_ = std::make_unique<AmendedRecords>(std::move(in_place_), std::move(amend));
}

void Stage::expect(uint64_t records, Stamp first, Stamp last) {
  records_ += records;
  first_ = std::min(first_, first);
  last_ = std::max({last_, first, last});
}

void Stage::forget_thread_names() {
  threads_.clear();
  namings.clear();
  names_bytes_ -= std::exchange(thread_names_bytes_, 0);
}

void Stage::add_values(const Staged& record, std::span<const Value> values) {
  payload_.clear();
  append_payload(payload_, values);
  add(record, payload_);
}

// A marker that was exported comes back with its own schema, and its count goes into the ledger again.
void Stage::add_marker(Staged record, const Draft& draft) {
  const auto markers = std::span(schemas).first(raw(Marker::kDetach) + 1);
  const auto found =
      std::find_if(markers.begin(), markers.end(), [&](auto& one) { return one.name == draft.name(); });
  if (found == markers.end())
    return reject("hvtrace:" + draft.name(), "the category hvtrace is for markers only");
  std::vector<Value> values;
  for (const Field& field : found->fields) {
    values.push_back(
        draft.find(field.name, has_tail(field.type)).value_or(has_tail(field.type) ? Value("") : Value(0)));
  }
  const auto marker = static_cast<Marker>(found - markers.begin());
  if (marker == Marker::kLost) status_of(record.lane).ledger.lost += values[0].slot;
  if (marker == Marker::kClockBreak) ++status_of(record.lane).clock_breaks;
  record.schema = SchemaId{raw(marker)};
  add_values(record, values);
}

void Stage::add(Staged record, const Draft& draft) {
  if (draft.category() == kMarkerCategory) return add_marker(record, draft);
  auto known = schemas_by_key_.find(draft.key());
  if (known == schemas_by_key_.end()) {
    if (schemas.size() >= kMaxSchemasPerSource && draft.name() != "(other)") {
      Draft other;
      other.start("", "(other)", draft.kind());
      other.add_all(draft);
      if (draft.kind() == EventKind::kSpan)
        other.set_duration(static_cast<int64_t>(draft.find("dur", false).value_or(0).slot));
      other.add_text("full_name", Schema{draft.category(), draft.name()}.full_name());
      return add(record, other);
    }
    require_room(schemas.size(), kMaxSchemasPerSource + kSpareSchemas, "kinds of event");
    Schema schema = draft.schema();
    if (schema.name.empty()) schema.name = kUnnamed;
    // Only a counter with no number is invalid.
    if (!schema.valid()) schema.kind = EventKind::kInstant;
    known = schemas_by_key_.emplace(draft.key(), add_schema(std::move(schema))).first;
  }
  cut_ += draft.was_cut() ? 1U : 0U;
  Ledger& ledger = status_of(record.lane).ledger;
  if (record.route != Route::kOrdered) ++(record.route == Route::kLate ? ledger.late : ledger.deferred);
  record.schema = known->second;
  payload_.clear();
  draft.append_payload_to(payload_);
  add(record, payload_);
}

void Stage::mark(Marker marker, Stamp stamp, LaneId lane, std::initializer_list<Value> values) {
  if (marker == Marker::kClockBreak) ++status_of(lane).clock_breaks;
  add_values({stamp, lane, SchemaId{raw(marker)}}, values);
}

void Stage::lose(Stamp stamp, LaneId lane, uint64_t count, std::string_view cause) {
  status_of(lane).ledger.lost += count;
  if (count == 0) status_of(lane).ending = Ending::kVanished;
  mark(Marker::kLost, stamp, lane, {count, cause});
}

void Stage::reject(const std::string& where, const std::string& why, uint64_t count) {
  // They wait for the end: if nothing can be read at all, the first is the error.
  if (rejections_.size() < kReportedRejections) {
    rejections_.push_back(where + ": " + why);
  } else {
    unreported_ += count;
  }
  rejected_ += count;
}

void Stage::seal() {
  spool_->seal();
  if (empty() && rejected_ > 0) throw Error("no record could be read; " + rejections_.front());
  if (empty()) warn("it has no records");
  for (const std::string& rejection : rejections_) warn(rejection + "; it is left out");
  if (unreported_ > 0) warn(format_count(unreported_) + " more were left out");
  if (rejected_ > 0) sources.front().status.ledger.malformed += rejected_;
  if (cut_ > 0) warn(format_count(cut_) + " records were cut to 64 fields and 4,000 bytes a string");
  if (wraps_ > 0) report_wraps();
  sort_namings();
}

void Stage::sort_namings() {
  std::stable_sort(namings.begin(), namings.end(),
                   [](const Naming& a, const Naming& b) { return a.since < b.since; });
}

void Stage::visit_all(SortedRecords& records, const Visit& visit) {
  records.rewind();
  for (auto piece = records.next(); !piece.empty(); piece = records.next()) {
    for (const Event& record : piece) visit(record);
  }
}

void Stage::rewrite(const Visit& visit, const std::function<void()>& finish) {
  const std::unique_ptr<Spool> old = std::exchange(spool_, std::make_unique<Spool>());
  records_ = 0;
  visit_all(*old, visit);
  finish();
  spool_->seal();
  sort_namings();
}

void Stage::keep(const Event& record) {
  add({stamp_of(record), record.lane, record.schema, record.tid, record.error, record.route},
      std::span(record.payload, record.payload_words));
}

void Stage::start_over() {
  Stage fresh(options_, warn_);
  fresh.format = format;
  fresh.on_progress = on_progress;
  *this = std::move(fresh);
}

}  // namespace hvtrace::import
