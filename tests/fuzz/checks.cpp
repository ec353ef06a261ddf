#include "fuzz/checks.hpp"

#include "export/chrome_sink.hpp"
#include "export/fxt_sink.hpp"
#include "export/perfetto_sink.hpp"
#include "export/text_sink.hpp"
#include "fuzz/target.hpp"
#include "record/markers.hpp"

namespace hvtrace::fuzz {
namespace {

std::unique_ptr<Sink> make_exporter(unsigned number) {
  OutputFile nowhere("/dev/null");
  if (number % 6 == 0) return make_perfetto_sink(std::move(nowhere));
  if (number % 6 == 1) return make_chrome_sink(std::move(nowhere));
  if (number % 6 == 2) return make_fxt_sink(std::move(nowhere));
  return std::make_unique<TextSink>(std::move(nowhere), static_cast<TextFormat>(number % 3));
}

}  // namespace

CheckedStream::CheckedStream(unsigned exporter) : exporter_(make_exporter(exporter)) {}

void CheckedStream::check(const Event& event) {
  require(raw(event.lane) < catalog_.lanes().size() && raw(event.schema) < catalog_.schemas().size(),
          "definitions come before their events");
  const Schema& schema = catalog_.schema(event.schema);
  size_t words = schema.fields.size();
  require(words <= event.payload_words, "an event has a word for each field");
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    if (!has_tail(schema.fields[i].type)) continue;
    require(event.payload[i] <= kMaxStringBytes, "strings are within their limit");
    words += words_for(event.payload[i]);
  }
  require(words == event.payload_words, "an event is as long as its fields");
  require(event.error >= 0ns, "no bound is negative");
  require(schema.kind != EventKind::kSpan || event.duration() >= 0ns, "no span ends before it begins");
  if (!is_marker(schema)) ++written_[raw(catalog_.lane(event.lane).source)];
}

void CheckedStream::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  written_.resize(catalog_.sources().size());
  for (const Event& event : batch->side) check(event);
  for (const Event& event : batch->events) {
    check(event);
    require(event.time >= std::exchange(last_, event.time), "the stream is in order of time");
  }
  exporter_->write(batch);
}

void CheckedStream::check_ledgers() const {
  for (const SourceInfo& source : catalog_.sources()) {
    const Ledger& ledger = catalog_.status(source.id).ledger;
    require(ledger.in_flight() == 0, "every ledger balances");
    require(ledger.written == written_[raw(source.id)], "a ledger counts what was written");
  }
}

std::vector<Schema> sample_schemas() {
  return {{"a",
           "instant",
           EventKind::kInstant,
           {{"n", FieldType::kInt, {{1, "ONE"}, {2, "TWO"}}, true},
            {"s", FieldType::kString},
            {"b", FieldType::kBytes}}},
          {"a", "slice", EventKind::kBegin, {{"flow", FieldType::kFlow}, {"on", FieldType::kBool}}},
          {"a", "slice", EventKind::kEnd, {{"at", FieldType::kAddress}}},
          {"a", "span", EventKind::kSpan, {{"dur", FieldType::kDuration}, {"queued", FieldType::kTime}}},
          {"a", "counter", EventKind::kCounter, {{"value", FieldType::kFloat}}},
          {"sched",
           "sched_switch",
           EventKind::kInstant,
           {{"prev_comm", FieldType::kString},
            {"prev_pid"},
            {"prev_prio"},
            {"prev_state"},
            {"next_comm", FieldType::kString},
            {"next_pid"},
            {"next_prio"}}},
          {"kvm", "kvm_exit", EventKind::kInstant, {{"exit_reason", FieldType::kUint, {{12, "HLT"}}}}}};
}

Chunk sample_chunk(Ticks start) {
  const std::vector<std::vector<Value>> records{
      {3, "text", "\1\2"},           {9, true}, {0xfff0}, {500, raw(start)}, {1.5},
      {"a", 7, 120, 1, "b", 8, 120}, {12}};
  Chunk chunk;
  for (uint16_t id = 0; const std::vector<Value>& values : records) {
    chunk.append(Ticks{raw(start) + uint64_t{1000} * id}, {Tid{7}, LocalSchemaId{id}}, values);
    ++id;
  }
  return chunk;
}

}  // namespace hvtrace::fuzz
