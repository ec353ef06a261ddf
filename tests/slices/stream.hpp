// A stream that a test writes by hand: one kernel with two CPUs.
#pragma once

#include "record/batch_builder.hpp"
#include "record/markers.hpp"

namespace hvtrace::test {

class HandStream {
 public:
  explicit HandStream(Sink& sink) : out_(sink) {
    out_.define(TraceInfo{});
    out_.define(MachineInfo{kHostMachine, "host"});
    out_.define(SourceInfo{{}, kHostMachine, "kernel", SourceRole::kKernel});
    for (uint32_t cpu = 0; cpu < 2; ++cpu) out_.define(LaneInfo{LaneId{cpu}, {}, {LaneKind::kCpu, {}, cpu}});
  }

  // All its fields are integers.
  SchemaId define(const std::string& name, const std::vector<std::string>& fields = {},
                  EventKind kind = EventKind::kInstant) {
    Schema schema{name.substr(0, name.find(':')), name.substr(name.find(':') + 1), kind};
    for (const std::string& field : fields) schema.fields.push_back({field, FieldType::kInt});
    return define(schema);
  }
  SchemaId define(const Schema& schema) {
    const SchemaId id{static_cast<uint32_t>(out_.catalog().schemas().size())};
    out_.define(SchemaInfo{id, schema});
    return id;
  }

  void write(Nanos time, SchemaId schema, int32_t tid, std::initializer_list<Value> values = {},
             uint32_t cpu = 0) {
    EventBuffer buffer;
    buffer.push({time, 0ns, nullptr, LaneId{cpu}, schema, Tid{tid}, 0, Route::kOrdered}, values);
    out_.write(buffer.events());
    written_ += is_marker(out_.catalog().schema(schema)) ? 0U : 1U;
  }
  // Ends a batch, and tells the ledger.
  void settle(Ending ending = Ending::kRunning) {
    out_.define(SourceStatus{{}, {.produced = written_, .written = written_}, ending});
    out_.send();
  }
  void finish() {
    settle(Ending::kStopped);
    out_.finish();
  }

 private:
  BatchBuilder out_;
  uint64_t written_ = 0;
};

}  // namespace hvtrace::test
