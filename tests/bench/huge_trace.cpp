#include "bench/huge_trace.hpp"

#include "base/files.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace::test {
namespace {

void write_trace(const std::string& path, uint64_t records) {
  TraceWriter file{OutputFile(path)};
  BatchBuilder writer(file);
  writer.define(MachineInfo{kHostMachine, "host"});
  writer.define(SourceInfo{.name = "app", .pid = Pid{1}});
  for (uint32_t lane = 0; lane < 8; ++lane) writer.define(LaneInfo{LaneId{lane}});
  writer.define(SchemaInfo{SchemaId{0}, {"app", "work", EventKind::kBegin, {{"id"}}}});
  writer.define(SchemaInfo{SchemaId{1}, {"app", "work", EventKind::kEnd, {{"id"}}}});
  std::array<Word, 500> ids;
  std::array<Event, ids.size()> batch;
  for (uint64_t id = 0; id < records; writer.write(batch)) {
    for (size_t i = 0; i < batch.size(); ++i, ++id) {
      ids[i] = id;
      batch[i] = {kHugeStep * static_cast<int64_t>(id),
                  0ns,
                  &ids[i],
                  static_cast<LaneId>(id % 8),
                  static_cast<SchemaId>(id / 8 % 2),
                  static_cast<Tid>(1 + id % 8),
                  1,
                  Route::kOrdered};
    }
  }
  writer.define(
      SourceStatus{.ledger = {.produced = records, .written = records}, .ending = Ending::kStopped});
  writer.finish();
}

}  // namespace

std::string trace_of_slices(uint64_t records) {
  static const TempFolder folder;
  const std::string path = folder / (std::to_string(records) + ".hvt");
  if (::access(path.c_str(), F_OK) != 0) write_trace(path, records);
  return path;
}

}  // namespace hvtrace::test
