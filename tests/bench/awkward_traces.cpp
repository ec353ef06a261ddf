#include "bench/awkward_traces.hpp"

#include <array>
#include <vector>

#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "record/markers.hpp"

namespace hvtrace::test {
namespace {

// Times and lengths are in steps. Program N has the lane N, the pid N + 1, and by default that thread.
class AwkwardWriter {
 public:
  explicit AwkwardWriter(const std::string& path) : file_(OutputFile(path)) {
    out_.stage(MachineInfo{kHostMachine, "host"});
    for (const Schema& marker : marker_schemas()) add_schema(marker);
  }

  SchemaId add_name(const std::string& name, EventKind kind) {
    const FieldType type = kind == EventKind::kSpan ? FieldType::kDuration : FieldType::kInt;
    return add_schema({"app", name, kind, {{kind == EventKind::kSpan ? "dur" : "n", type}}});
  }

  void add_program() {
    const auto id = static_cast<uint32_t>(ledgers_.size());
    out_.stage(SourceInfo{.id = SourceId{id}, .name = "app", .pid = static_cast<Pid>(id + 1)});
    out_.stage(LaneInfo{LaneId{id}, SourceId{id}, {}});
    ledgers_.emplace_back();
  }
  void name_thread(uint64_t thread, uint64_t program) {
    out_.stage(
        ThreadInfo{kHostMachine, {static_cast<Tid>(thread + 1), static_cast<Pid>(program + 1), "worker"}});
  }

  void add(SchemaId schema, uint64_t time, uint64_t length = 0, uint64_t thread = 0, uint64_t program = 0,
           Route route = Route::kOrdered) {
    const Word value = length * kAwkwardStep;
    const Event event{
        at(time), 0ns, &value, static_cast<LaneId>(program), schema, static_cast<Tid>(thread + 1), 1, route};
    route == Route::kOrdered ? out_.write({&event, 1}) : out_.write_side({&event, 1});
    Ledger& ledger = ledgers_[program];
    ++ledger.produced;
    ++ledger.written;
    ledger.deferred += route == Route::kDeferred ? 1U : 0U;
  }
  void defer(SchemaId schema, uint64_t time, uint64_t length) {
    add(schema, time, length, 0, 0, Route::kDeferred);
  }

  void lose_one(uint64_t time, uint64_t program) {
    const std::array<Word, 2> count_and_cause{1, 0};
    const Event marker{
        at(time), 0ns, count_and_cause.data(), static_cast<LaneId>(program), SchemaId{raw(Marker::kLost)},
        kNoTid,   2,   Route::kOrdered};
    out_.write({&marker, 1});
    ++ledgers_[program].produced;
    ++ledgers_[program].lost;
  }

  void finish() {
    out_.send();
    for (uint32_t id = 0; const Ledger& ledger : ledgers_)
      out_.stage(SourceStatus{.source = SourceId{id++}, .ledger = ledger, .ending = Ending::kStopped});
    out_.finish();
  }

 private:
  static Nanos at(uint64_t steps) { return Nanos{static_cast<int64_t>(steps) * kAwkwardStep}; }

  SchemaId add_schema(const Schema& schema) {
    const auto id = static_cast<SchemaId>(out_.catalog().schemas().size());
    out_.stage(SchemaInfo{id, schema});
    return id;
  }

  TraceWriter file_;
  BatchBuilder out_{file_};
  std::vector<Ledger> ledgers_;
};

void write_crossed(AwkwardWriter& out, uint64_t size) {
  constexpr uint64_t kNames = 100;
  std::vector<SchemaId> round;
  for (const EventKind kind : {EventKind::kBegin, EventKind::kEnd}) {
    for (uint64_t i = 0; i < kNames; ++i) round.push_back(out.add_name("job" + std::to_string(i), kind));
  }
  for (uint64_t i = 0; i < 2 * size; ++i) out.add(round[i % round.size()], i);
}

void write_names(AwkwardWriter& out, uint64_t size) {
  std::vector<SchemaId> names(size);
  for (uint64_t i = 0; i < size; ++i) names[i] = out.add_name("job" + std::to_string(i), EventKind::kSpan);
  for (uint64_t i = 0; i < size; ++i) out.add(names[i], 2 * i, 1);
}

}  // namespace

void write_awkward(const std::string& path, Awkward shape, uint64_t size) {
  AwkwardWriter out(path);
  out.add_program();
  const SchemaId span = out.add_name("span", EventKind::kSpan);
  const SchemaId begin = out.add_name("work", EventKind::kBegin);
  const SchemaId end = out.add_name("work", EventKind::kEnd);
  const SchemaId stray_end = out.add_name("stray", EventKind::kEnd);
  switch (shape) {
    case Awkward::kLongSpans:
      for (uint64_t i = 0; i < size; ++i)
        i % 10'000 == 9999 ? out.defer(span, i / 10'000, 2 * size) : out.defer(span, 2 * i, 1);
      break;
    case Awkward::kScattered:
      // The factor is a prime, so each time comes once.
      for (uint64_t i = 0; i < size; ++i) out.defer(span, 2 * (i * 2'654'435'761 % size), 1);
      break;
    case Awkward::kOverlapping:
      for (uint64_t i = 0; i < size; ++i) out.add(span, i, size);
      break;
    case Awkward::kNestedSpans:
      for (uint64_t i = 0; i < size; ++i) out.add(span, i, 2 * (size - i) - 1);
      break;
    case Awkward::kDeep:
      for (uint64_t i = 0; i < 2 * size; ++i) out.add(i < size ? begin : end, i);
      break;
    case Awkward::kUnmatched:
      for (uint64_t i = 0; i < size; ++i) out.add(i % 2 == 0 ? begin : stray_end, i);
      break;
    case Awkward::kCrossed:
      write_crossed(out, size);
      break;
    case Awkward::kSources:
      for (uint64_t i = 1; i < size; ++i) out.add_program();
      for (uint64_t i = 0; i < size; ++i) out.name_thread(i, i);
      for (uint64_t i = 0; i < size; ++i) {
        out.add(begin, 3 * i, 0, i, i);
        out.add(end, 3 * i + 1, 0, i, i);
        out.lose_one(3 * i + 2, i);
      }
      break;
    case Awkward::kThreads:
      for (uint64_t i = 0; i < size; ++i) out.name_thread(i, 0);
      for (uint64_t i = 0; i < size; ++i) {
        out.add(begin, 2 * i, 0, i);
        if (i % 2 == 0) out.add(end, 2 * i + 1, 0, i);
      }
      break;
    case Awkward::kNames:
      write_names(out, size);
  }
  out.finish();
}

}  // namespace hvtrace::test
