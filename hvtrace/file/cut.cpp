#include "file/cut.hpp"

#include "file/trace_writer.hpp"
#include "query/kept_tally.hpp"
#include "record/markers.hpp"

namespace hvtrace {
namespace {

class CutSink final : public BlockSink {
 public:
  CutSink(const Catalog& catalog, OutputFile output) : catalog_(catalog), writer_(std::move(output)) {
    for (const Schema& schema : catalog.schemas()) markers_.push_back(is_marker(schema));
  }

  void write(const SharedBatch& batch) override {
    kept_.pass_definitions(*batch, out_);
    out_.write_side(count(batch->side));
    out_.forward(batch, count(batch->events), batch->horizon);
  }
  void copy(std::string_view block, std::span<const uint32_t> records_by_lane) override {
    for (size_t lane = 0; lane < records_by_lane.size(); ++lane)
      kept_.count(catalog_.lanes()[lane].source, records_by_lane[lane]);
    writer_.copy(block);
  }
  void flush() override { writer_.flush(); }
  void finish() override { writer_.finish(); }

 private:
  std::span<const Event> count(std::span<const Event> events) {
    for (const Event& event : events) {
      if (!markers_[raw(event.schema)]) kept_.count(catalog_.lane(event.lane).source);
    }
    return events;
  }

  const Catalog& catalog_;
  TraceWriter writer_;
  BatchBuilder out_{writer_};
  KeptTally kept_;
  std::vector<bool> markers_;  // By schema.
};

}  // namespace

void cut(TraceFile& trace, const Window& window, OutputFile output) {
  CutSink sink(trace.catalog(), output.share());
  trace.replay_blocks(sink, window);
  output.close();
}

}  // namespace hvtrace
