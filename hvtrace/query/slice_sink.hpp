// Makes the slices of --slice out of the events that begin and end them.
#pragma once

#include "model/slices.hpp"
#include "query/slice_edges.hpp"
#include "query/slice_frames.hpp"
#include "query/slice_output.hpp"

namespace hvtrace::query {

// A slice is a begin and an end on its thread, or a span if it has a key. They are records of the source that
// began it, and its ledger counts them. The events of the form `event:` stay in the stream. Those that the
// other forms have enabled for themselves are replaced.
class SliceSink final : public Sink {
 public:
  using Recorded = std::function<bool(const std::string& machine, const Schema&)>;

  // Enough to put the spans of a file in their places, unless they last for a million records.
  static constexpr size_t kHoldBytesForFiles = size_t{64} << 20;

  // Up to `hold_bytes` of the stream wait for spans to end. A span that ends later is deferred.
  SliceSink(std::vector<SliceSpec> slices, Sink& next, size_t hold_bytes = 0);

  // What the user records besides the slices. The system calls, and the exits and execs of threads, stay in
  // the stream only where that includes them. Until this is called, all do.
  void set_recorded(Recorded recorded);

  // Visits the spans that have begun and not ended, each as a begin record of the output.
  template <class Visit>
  void for_each_open_span(Visit visit) const {
    for (const auto& [key, span] : spans_) visit(span.begin.get());
  }

  void write(const SharedBatch& batch) override;
  void flush() override { out_.flush(); }
  // The stream may go on afterwards, with no slice open.
  void finish() override;

 private:
  struct Edge {
    const SliceSpec* slice;
    SliceEdge shape;
    SchemaId schema;
  };
  enum class Sign : uint8_t { kNone, kExit, kExec, kLoss, kDetach };
  // What becomes of one machine's records of one schema.
  struct Treatment {
    std::vector<Edge> ends;
    std::vector<Edge> begins;
    Sign sign = Sign::kNone;
    bool stays = true;

    bool is_plain() const { return stays && sign == Sign::kNone && ends.empty() && begins.empty(); }
  };
  struct Machine {
    std::vector<uint32_t> treatments;  // By schema: an index into treatments_, or kUnknown.
  };
  struct OpenSpan {
    OwnedEvent begin;
    SliceOutput::Place place;
    uint64_t number = 0;  // Later ones have higher numbers.
    size_t bytes = 0;
  };
  struct SpanShape {
    SchemaId schema{};
    std::vector<size_t> end_fields;  // Those that the begin does not have too.
  };
  static constexpr uint32_t kUnknown = UINT32_MAX;
  static constexpr uint32_t kPlain = 0;

  bool is_own_probe(const Schema& schema) const;
  uint32_t learn(MachineId machine, const Schema& schema);
  void take_all(std::span<const Event> events);
  void take(const Event& event, const Treatment& treatment);
  void heed(const Event& event, Sign sign);
  SliceFrames::ThreadId thread_of(const Event& event) const;
  void begin(const Event& event, const Edge& edge);
  bool end(const Event& event, const Edge& edge);
  void write_missed_end(const SliceFrames::Frame& frame, std::string_view cause);

  const std::string& key_of(const Event& event, const Edge& edge);
  void begin_span(const Event& event, const Edge& edge);
  bool end_span(const Event& event, const Edge& edge);
  const SpanShape& shape_of_span(SchemaId begin, SchemaId end);
  void give_up_spans(const std::function<bool(const OpenSpan&)>& choose);

  const std::vector<SliceSpec> slices_;
  Recorded recorded_;
  Catalog catalog_;  // The input's.
  SliceOutput out_;
  std::vector<Machine> machines_;
  std::deque<Treatment> treatments_{1};
  std::vector<bool> lane_has_edges_;
  const Event* cause_ = nullptr;  // The record that is being taken.
  SliceFrames frames_;

  std::unordered_map<std::string, OpenSpan> spans_;  // By slice, machine and key.
  std::map<std::pair<SchemaId, SchemaId>, SpanShape> span_shapes_;
  uint64_t spans_begun_ = 0;
  size_t span_bytes_ = 0;

  // Kept for their memory.
  std::string key_;
  std::vector<Value> values_;
  std::vector<Value> end_values_;
  std::vector<Word> words_;
};

}  // namespace hvtrace::query
