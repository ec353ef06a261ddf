#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <random>

#include "base/files.hpp"
#include "file/cut.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

class File : public testing::Test {
 protected:
  enum Kind : uint32_t { kPoint, kBegin, kEnd, kSpan };

  static std::vector<Definition> definitions() {
    const std::vector<Field> fields{{"n"}, {"s", FieldType::kString}};
    return {TraceInfo{},
            MachineInfo{{}, "host"},
            SourceInfo{{}, {}, "app"},
            LaneInfo{},
            SchemaInfo{SchemaId{kPoint}, {"t", "point", EventKind::kInstant, fields}},
            SchemaInfo{SchemaId{kBegin}, {"t", "slice", EventKind::kBegin, fields}},
            SchemaInfo{SchemaId{kEnd}, {"t", "slice", EventKind::kEnd, fields}},
            SchemaInfo{SchemaId{kSpan},
                       {"t", "span", EventKind::kSpan, {{"dur", FieldType::kDuration}, fields[1]}}}};
  }
  void open() {
    // A file has one writer at a time.
    writer.reset();
    output.reset();
    writer.emplace(output.emplace(OutputFile(path)));
    for (const Definition& definition : definitions()) writer->define(definition);
  }
  void put(Kind kind, Nanos time, int64_t number, std::string_view text = "", Route route = Route::kOrdered) {
    EventBuffer one;
    one.push({time, 7ns, nullptr, {}, SchemaId{kind}, Tid{9}, 0, route}, std::array<Value, 2>{number, text});
    route == Route::kOrdered ? writer->write(one.events()) : writer->write_side(one.events());
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  std::optional<TraceWriter> output;
  std::optional<BatchBuilder> writer;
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

TEST_F(File, ABlockThatStepsBackInTimeIsDamage) {
  open();
  for (const int time : {10, 5, 20}) {
    put(kPoint, Nanos{time}, time);
    writer->flush();
  }
  writer->finish();
  const Trace trace(path);
  EXPECT_FALSE(trace.complete);
  ASSERT_EQ(trace.records.size(), 2U);
  EXPECT_EQ(trace.records[1].time, 20ns);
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

// Where each record is, and what it says.
auto contents_of(const Trace& trace) {
  std::vector<
      std::tuple<Nanos, LaneId, Tid, std::map<std::string, int64_t>, std::map<std::string, std::string>>>
      all;
  for (const Record& record : trace.records)
    all.emplace_back(record.time, record.lane, record.tid, record.numbers, record.texts);
  return all;
}

TEST_F(File, ACutThatCopiesBlocksHoldsWhatAReplayGives) {
  open();
  put(kBegin, 1ns, 1, "outer");
  for (int i = 10; i < 900; ++i) {
    put(i % 50 == 0 ? kBegin : i % 50 == 20 ? kEnd : i % 170 == 3 ? kSpan : kPoint, Nanos{i}, 60);
    if (i % 30 == 0) writer->flush();
    if (i % 200 == 0) put(kPoint, Nanos{i - 95}, -1, "late", Route::kLate);
  }
  writer->define(SourceStatus{.ledger = {.produced = 895, .written = 895}});
  writer->finish();
  std::mt19937 random(1);
  for (int run = 0; run < 40; ++run) {
    const Nanos from{random() % 950};
    const Window window{from, from + Nanos{random() % 500}, true};
    TraceFile file(path);
    Trace expected;
    file.replay(expected, window);
    cut(file, window, OutputFile(folder / "cut.hvt"));
    const Trace got(folder / "cut.hvt");
    ASSERT_TRUE(got.complete);
    ASSERT_EQ(got.inconsistencies(), "");
    ASSERT_TRUE(contents_of(got) == contents_of(expected)) << from.count();
  }
}

TEST_F(File, ACutOfACutStillKnowsWhatWasOpen) {
  open();
  put(kBegin, 1ns, 1, "outer");
  put(kBegin, 2ns, 2, "closed");
  std::vector<Event> points(1000);
  const std::array<Word, 2> payload{};
  for (Nanos time = 10ns; time < 600us; writer->write(points)) {
    if (time == 100'010ns) put(kEnd, time, 2);
    if (time == 200'010ns) put(kBegin, time, 3, "inner");
    for (Event& point : points) point = {time++, 0ns, payload.data(), {}, SchemaId{kPoint}, Tid{9}, 2};
  }
  writer->finish();
  TraceFile file(path);
  cut(file, {5us, 590us, true}, OutputFile(folder / "cut.hvt"));
  TraceFile part(folder / "cut.hvt");
  EXPECT_EQ(std::ranges::count(part.file().blocks(), hvt::BlockType::kCheckpoint,
                               [](auto& block) { return block.header.type; }),
            2);
  Trace late;
  part.replay(late, {580us, 580us, true});
  ASSERT_EQ(late.records.size(), 3U);
  EXPECT_EQ(late.records[0].texts["s"], "outer");
  EXPECT_EQ(late.records[1].texts["s"], "inner");
}

// The codings predict that a thread keeps its name, and that the one switched to runs next.
class Switches : public File {
 protected:
  // Each prediction is wrong one time in `surprise`.
  void write_switches(uint32_t surprise) {
    open();
    const Schema schema{
        "sched",
        "sched_switch",
        EventKind::kInstant,
        {{"prev_comm", FieldType::kString}, {"prev_pid"}, {"next_comm", FieldType::kString}, {"next_pid"}}};
    Fanout sinks;
    sinks.add(*output);
    sinks.add(written);
    BatchBuilder both(sinks);
    for (const Definition& definition : definitions()) both.define(definition);
    both.define(LaneInfo{LaneId{1}});
    both.define(SchemaInfo{SchemaId{4}, schema});
    std::mt19937 random(1);
    // Some share a slot.
    const auto any_thread = [&] {
      return static_cast<int32_t>(random() % 8 + (random() % surprise == 0 ? 4096 : 0));
    };
    const auto name_of = [&](int32_t thread, uint32_t cpu) {
      if (random() % surprise == 0) return std::string(random() % 20, 'x');
      return thread == 0 ? "swapper/" + std::to_string(cpu) : "worker-" + std::to_string(thread);
    };
    std::array<int32_t, 2> running{};
    for (int i = 0; i < kSwitches; ++i) {
      const uint32_t cpu = i % 2 == 0 ? 0 : 1;
      const int32_t previous = random() % surprise == 0 ? -1 : running[cpu];
      const Tid tid{random() % surprise == 0 ? any_thread() : previous};
      running[cpu] = any_thread();
      const std::array names{name_of(previous, cpu), name_of(running[cpu], cpu)};
      EventBuffer one;
      one.push({Nanos{i}, 0ns, nullptr, LaneId{cpu}, SchemaId{4}, tid},
               std::array<Value, 4>{names[0].c_str(), previous, names[1].c_str(), running[cpu]});
      both.write(one.events());
      if (i == kSwitches / 2) both.flush();
    }
    both.finish();
  }

  static constexpr int kSwitches = 10'000;
  Trace written;
};

TEST_F(Switches, ComeBackWholeWhenPredictionsFail) {
  write_switches(5);
  EXPECT_TRUE(contents_of(Trace(path)) == contents_of(written));
}

TEST_F(Switches, TakeLittleMoreThanTheChoiceOfTheNextThread) {
  write_switches(UINT32_MAX);
  EXPECT_TRUE(contents_of(Trace(path)) == contents_of(written));
  // That choice is 3 bits.
  EXPECT_LT(read_file(path)->size() * 8, 6U * kSwitches);
}

}  // namespace
}  // namespace hvtrace::test
