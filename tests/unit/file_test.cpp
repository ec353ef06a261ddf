#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/files.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

class File : public testing::Test {
 protected:
  enum Kind : uint32_t { kPoint, kBegin, kEnd, kSpan };

  void open() {
    writer.emplace(OutputFile(path));
    const std::vector<Field> fields{{"n"}, {"s", FieldType::kString}};
    for (const Definition& definition : std::vector<Definition>{
             TraceInfo{}, MachineInfo{{}, "host"}, SourceInfo{{}, {}, "app"}, LaneInfo{},
             SchemaInfo{SchemaId{kPoint}, {"t", "point", EventKind::kInstant, fields}},
             SchemaInfo{SchemaId{kBegin}, {"t", "slice", EventKind::kBegin, fields}},
             SchemaInfo{SchemaId{kEnd}, {"t", "slice", EventKind::kEnd, fields}},
             SchemaInfo{SchemaId{kSpan},
                        {"t", "span", EventKind::kSpan, {{"dur", FieldType::kDuration}, fields[1]}}}}) {
      writer->define(definition);
    }
  }
  void put(Kind kind, Nanos time, int64_t number, std::string_view text = "", Route route = Route::kOrdered) {
    EventBuffer one;
    one.push({time, 7ns, nullptr, {}, SchemaId{kind}, Tid{9}, 0, route}, std::array<Value, 2>{number, text});
    route == Route::kOrdered ? writer->write(one.events()) : writer->write_side(one.events());
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  std::optional<TraceWriter> writer;
};

TEST_F(File, GivesBackWhatWasWritten) {
  ::setenv("RC_PARAMS", "seed=1 max_success=60", 1);
  EXPECT_TRUE(rc::check([&](const std::vector<std::tuple<uint32_t, int64_t, std::string>>& rows) {
    open();
    Nanos time{1'700'000'000'000'000'000};
    for (const auto& [step, number, text] : rows) put(kPoint, time += Nanos{step}, number, text);
    writer->finish();
    const Trace trace(path);
    RC_ASSERT(trace.complete && trace.records.size() == rows.size());
    for (size_t i = rows.size(); i-- > 0; time -= Nanos{std::get<0>(rows[i])}) {
      const Record& record = trace.records[i];
      RC_ASSERT(record.time == time && record.error == 7ns && record.tid == Tid{9});
      RC_ASSERT(record.numbers.at("n") == std::get<1>(rows[i]) &&
                record.texts.at("s") == std::get<2>(rows[i]));
    }
  }));
}

TEST_F(File, CutAtAnyByteGivesEveryWholeBlock) {
  open();
  std::vector<size_t> block_ends;
  for (int block = 0; block < 4; ++block) {
    for (int i = 0; i < 10; ++i) put(kPoint, Nanos{block * 10 + i}, i, "text");
    writer->flush();
    block_ends.push_back(read_file(path)->size());
  }
  writer->finish();
  const std::string whole = *read_file(path);
  for (size_t size = 0; size <= whole.size(); ++size) {
    write_file(folder / "cut.hvt", whole.substr(0, size));
    const Trace trace(folder / "cut.hvt");
    const auto blocks = std::upper_bound(block_ends.begin(), block_ends.end(), size) - block_ends.begin();
    ASSERT_EQ(trace.records.size(), static_cast<size_t>(blocks) * 10) << size;
    ASSERT_EQ(trace.complete, size == whole.size()) << size;
  }
}

TEST_F(File, AChangedByteNeverChangesARecordOrGoesUnnoticed) {
  open();
  for (int i = 0; i < 20; ++i) {
    put(kPoint, Nanos{i}, i);
    if (i == 9) writer->flush();
  }
  writer->finish();
  const std::string whole = *read_file(path);
  for (size_t at = hvt::kFileHeaderBytes; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 0x10;
    write_file(path, changed);
    const Trace trace(path);
    ASSERT_FALSE(trace.complete) << at;
    for (const Record& record : trace.records) ASSERT_EQ(record.time.count(), record.numbers.at("n")) << at;
  }
}

TEST_F(File, SkipsBlocksOfUnknownTypes) {
  open();
  put(kPoint, 1ns, 1);
  writer->flush();
  const std::string start = *read_file(path);
  hvt::BlockHeader header{.type = hvt::BlockType{1000}};
  const std::string_view content = "from a later release";
  const std::string unknown(hvt::BlockPacker().pack(header, {&content, 1}));
  put(kPoint, 2ns, 2);
  writer->flush();
  write_file(path, start + unknown + read_file(path)->substr(start.size()));
  EXPECT_EQ(Trace(path).records.size(), 2U);
}

TEST_F(File, WeavesTheSidePathInAtItsTrueTimes) {
  open();
  for (int i = 0; i < 30'000; ++i) {
    put(kPoint, Nanos{10 * i}, 0);
    put(kPoint, Nanos{i * 7919 % 310'000}, 1, "", i % 2 == 0 ? Route::kLate : Route::kDeferred);
    if (i % 4000 == 0) writer->flush();
  }
  writer->finish();
  const Trace trace(path);
  ASSERT_EQ(trace.records.size(), 60'000U);
  EXPECT_TRUE(std::is_sorted(trace.records.begin(), trace.records.end(),
                             [](auto& a, auto& b) { return a.time < b.time; }));
  EXPECT_EQ(std::count_if(trace.records.begin(), trace.records.end(),
                          [](auto& r) { return r.route == Route::kLate; }),
            15'000);
}

TEST_F(File, AWindowStartsAtACheckpointWithWhatWasOpen) {
  open();
  put(kBegin, 1ns, 1, "outer");
  put(kBegin, 2ns, 2, "closed");
  put(kSpan, 3ns, 1'000'000);
  put(kEnd, 4ns, 2);
  for (int i = 10; i < 400'000; ++i) put(kPoint, Nanos{i}, i);
  writer->finish();
  TraceFile file(path);
  const auto& blocks = file.file().blocks();
  EXPECT_TRUE(std::any_of(blocks.begin(), blocks.end(),
                          [](auto& block) { return block.header.type == hvt::BlockType::kCheckpoint; }));
  Trace cut;
  file.replay(cut, {390'000ns, 390'001ns, true});
  ASSERT_EQ(cut.records.size(), 4U);
  EXPECT_EQ(cut.records[0].texts["s"], "outer");
  EXPECT_EQ(cut.records[1].name, "t:span");
  EXPECT_EQ(cut.records[2].time, 390'000ns);
}

}  // namespace
}  // namespace hvtrace::test
