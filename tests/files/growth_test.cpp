// Awkward shapes of trace give right answers, for work and memory in proportion to their size.
#include <algorithm>
#include <map>
#include <random>

#include "bench/awkward_traces.hpp"
#include "export/rows.hpp"
#include "file/side_blocks.hpp"
#include "file/trace_file.hpp"
#include "model/slices.hpp"
#include "scratch.hpp"

namespace hvtrace::test {
namespace {

class Growth : public Scratch {
 protected:
  void write(Awkward shape, uint64_t size) { write_awkward(folder / "t.hvt", shape, size); }
};

// Blocks of `records` events each, at the times that `time_of` gives. An event's payload is its block and its
// place there.
class MadeUpBlocks {
 public:
  using Order = std::tuple<Nanos, Nanos, Word, Word>;

  MadeUpBlocks(uint32_t blocks, uint32_t records, const std::function<int64_t(uint32_t, uint32_t)>& time_of)
      : entries_(blocks), times_(blocks), readings(blocks) {
    for (uint32_t block = 0; block < blocks; ++block) {
      for (uint32_t i = 0; i < records; ++i) times_[block].emplace_back(time_of(block, i));
      std::ranges::sort(times_[block]);
      entries_[block] = {block, {.first = times_[block].front().count()}};
      for (uint32_t i = 0; i < records; ++i)
        expected.emplace_back(times_[block][i], times_[block].front(), block, i);
    }
    std::ranges::sort(expected);
  }

  // As a window does, it may leave out the first events of each block.
  void merge(size_t room_bytes, size_t skipped = 0) {
    std::erase_if(expected, [&](const Order& one) { return std::get<3>(one) < skipped; });
    std::vector<const hvt::IndexEntry*> all;
    all.reserve(entries_.size());
    for (const hvt::IndexEntry& entry : entries_) all.push_back(&entry);
    const auto read = [&](const hvt::IndexEntry& entry, hvt::DecodedBlock& memory, bool again) {
      EXPECT_EQ(again, readings[entry.offset]++ > 0);
      const std::vector<Nanos>& times = times_[entry.offset];
      memory.events.resize(times.size());
      memory.words.resize(2 * times.size());
      for (size_t i = 0; i < times.size(); ++i) {
        memory.words[2 * i] = entry.offset;
        memory.words[2 * i + 1] = i;
        memory.events[i] = {times[i], 0ns, &memory.words[2 * i], {}, {}, {}, 2, Route::kDeferred};
      }
      return std::span<const Event>(memory.events).subspan(skipped);
    };
    hvt::SideBlocks side(all, read, room_bytes);
    for (std::span<const Event> taken; !(taken = side.take_before(Nanos::max())).empty();) {
      peak_bytes = std::max(peak_bytes, side.held_bytes());
      for (const Event& event : taken)
        merged.emplace_back(event.time, times_[event.payload[0]].front(), event.payload[0], event.payload[1]);
    }
    EXPECT_EQ(side.held_bytes(), 0U);
  }

 private:
  std::vector<hvt::IndexEntry> entries_;
  std::vector<std::vector<Nanos>> times_;

 public:
  std::vector<int> readings;
  std::vector<Order> expected;
  std::vector<Order> merged;
  size_t peak_bytes = 0;
};

TEST(SideBlocks, OneEarlyRecordInEachDoesNotKeepThemAllInMemory) {
  MadeUpBlocks blocks(60, 500,
                      [](uint32_t block, uint32_t i) { return i == 0 ? block : 1000 * (block + 1) + i; });
  blocks.merge(100'000);
  EXPECT_TRUE(blocks.merged == blocks.expected);
  // All of them would take 1,680,000.
  EXPECT_LT(blocks.peak_bytes, 70'000U);
  EXPECT_EQ(std::ranges::max(blocks.readings), 2);
}

TEST(SideBlocks, NorDoesOneThatTheWindowLeavesOut) {
  MadeUpBlocks blocks(60, 500,
                      [](uint32_t block, uint32_t i) { return i == 0 ? block : 1000 * (block + 1) + i; });
  blocks.merge(1'000'000, 1);
  EXPECT_TRUE(blocks.merged == blocks.expected);
  // A quarter of the room for whole blocks, and 8 KiB for each of the others.
  EXPECT_LT(blocks.peak_bytes, 800'000U);
}

TEST(SideBlocks, ThatAllInterleaveGoThroughAFileAndKeepTheOrderOfEqualTimes) {
  std::mt19937 random(1);
  for (const bool has_early : {false, true}) {
    MadeUpBlocks blocks(
        20, 1500, [&](uint32_t, uint32_t i) { return has_early && i == 0 ? 0 : 5000 + random() % 3000; });
    blocks.merge(100'000);
    EXPECT_TRUE(blocks.merged == blocks.expected);
    EXPECT_LT(blocks.peak_bytes, 400'000U);
    EXPECT_EQ(std::ranges::max(blocks.readings), has_early ? 2 : 1);
  }
}

TEST_F(Growth, WindowsThatOnlyLongSpansReachDoNotDecodeTheirBlocksAgain) {
  constexpr int64_t kSize = 100'000;
  write(Awkward::kLongSpans, kSize);
  TraceFile file(folder / "t.hvt");
  for (int64_t step = 2 * kSize - 1000; step > 0; step -= 10'000) {
    Trace window;
    const Nanos from{step * kAwkwardStep};
    file.replay(window, {from, from + Nanos{19 * kAwkwardStep}, true});
    ASSERT_EQ(window.records.size(), 20U) << step;
    EXPECT_EQ(std::ranges::count(window.records, Nanos{2 * kSize * kAwkwardStep}, &Record::duration), 10);
  }
  // Without that, each of the 20 windows decodes nearly all.
  EXPECT_LT(file.records_decoded(), 4U * kSize);
}

TEST(Rows, HoldOnlySpansThatNestOrFollowAndAreFoundInAFewTries) {
  constexpr int kSpans = 20'000;
  std::mt19937 random(2);
  Rows rows;
  uint64_t added = 0;
  std::map<Rows::Id, std::vector<std::pair<Nanos, Nanos>>> placed;  // Starts, and ends negated.
  for (int i = 0; i < kSpans; ++i) {
    // The first few hundred nest. Later ones overlap about 1,000 others, and some are out of order.
    const Nanos start{i > 500 && i % 50 == 0 ? i - 300 : i};
    const Nanos end = i <= 500 ? Nanos{1000 - i} : start + Nanos{random() % 2000};
    placed[rows.for_span(start, end, [&] { return Rows::Id{++added}; })].emplace_back(start, -end);
  }
  EXPECT_LE(rows.tries(), 16U * kSpans);
  EXPECT_LT(added, 2000U);
  for (auto& [row, spans] : placed) {
    std::ranges::sort(spans);
    std::vector<Nanos> open;
    for (const auto& [start, negated_end] : spans) {
      while (!open.empty() && open.back() <= start) open.pop_back();
      ASSERT_TRUE(open.empty() || -negated_end <= open.back());
      open.push_back(-negated_end);
      ASSERT_LE(open.size(), Rows::kDepth);
    }
  }
}

TEST_F(Growth, PerfettoFindsTheLengthOfEverySliceInEachFormat) {
  NEEDS_SHARED("tools/perfetto-query");
  NEEDS_PROGRAM("node");
  // One thread has 600 begins around 600 nested spans, and another has 600 spans that all overlap.
  std::string lines;
  const auto add = [&](int tid, int time, const std::string& rest) {
    lines += R"({"name":"a","pid":1,"tid":)" + std::to_string(tid) + ",\"ts\":" + std::to_string(time) + "," +
             rest + "}\n";
  };
  int64_t total = 0;
  for (int i = 0; i < 600; ++i) {
    add(1, i, R"("kind":"begin")");
    add(1, 4000 - i, R"("kind":"end")");
    add(1, 1000 + i, "\"dur\":" + std::to_string(2000 - 2 * i));
    add(2, i, "\"dur\":1000");
    total += 4000 - 2 * i + 2000 - 2 * i + 1000;
  }
  put("a", lines);
  output("hvtrace merge -i a -o t.pftrace -o t.json -o t.fxt");
  for (const std::string file : {"t.pftrace", "t.json", "t.fxt"}) {
    EXPECT_THAT(output("$QUERY " + file + " 'select count(*), sum(dur) from slice'"),
                HasSubstr("\n1800\t" + std::to_string(total) + "\n"))
        << file;
  }
}

class ManySlices : public testing::Test {
 protected:
  // It claims a kilobyte, so that few of them fill a tracker.
  struct Heavy {
    static size_t heap_bytes() { return 1024; }
    int number = 0;
  };
  static constexpr SchemaId kA{0};
  static constexpr SchemaId kB{1};
  static constexpr int kTooMany = 100'000;

  std::array<std::string, 2> names{"a", "b"};
  SliceTracker<Heavy> slices{[this](SchemaId id) -> const std::string& { return names.at(raw(id)); },
                             kAnyDepth};
};

TEST_F(ManySlices, AnEndWithNoBeginDoesNotSearchAllThatAreOpen) {
  constexpr int kOpen = 10'000;
  slices.begin({}, kB).number = -1;
  ASSERT_NE(slices.end({}, kB).slice, nullptr);
  for (int i = 0; i < kOpen; ++i) {
    slices.begin({}, kA).number = i;
    ASSERT_EQ(slices.end({}, kB).slice, nullptr);
  }
  EXPECT_LT(slices.searched(), 20U * kOpen);
  // What the search has learnt follows the stack.
  ASSERT_EQ(slices.end({}, kA).slice->note.number, kOpen - 1);
  slices.begin({}, kB).number = -2;
  slices.begin({}, kA);
  ASSERT_EQ(slices.end({}, kB).slice->note.number, -2);
  EXPECT_EQ(slices.end({}, kB).slice, nullptr);
}

TEST_F(ManySlices, PastTheLimitTheDeepestThreadLosesItsOutermostAndEachIsCounted) {
  uint64_t unpaired = 0;
  slices.on_unpaired = [&](const auto&) { ++unpaired; };
  slices.begin(StackId{1}, kB).number = -1;
  for (int i = 0; i < kTooMany; ++i) slices.begin({}, kA).number = i;
  EXPECT_LT(slices.open_count() * Heavy::heap_bytes(), slices.kMaxBytes * 3 / 2);
  EXPECT_EQ(slices.depth_of({}), size_t{kTooMany});
  uint64_t dropped = 0;
  for (int i = kTooMany; i-- > 0;) {
    const auto ended = slices.end({}, kA);
    ASSERT_TRUE(ended.was_open && (ended.was_dropped || ended.slice->note.number == i));
    dropped += ended.was_dropped ? 1U : 0U;
  }
  EXPECT_FALSE(slices.end({}, kA).was_dropped);
  EXPECT_EQ(dropped, unpaired);
  EXPECT_EQ(dropped, slices.turned_away());
  ASSERT_NE(slices.end(StackId{1}, kB).slice, nullptr);
}

TEST_F(ManySlices, OnManyThreadsTheOldestGoAndAreCounted) {
  for (uint64_t thread = 0; thread < kTooMany; ++thread) slices.begin(StackId{thread}, kA);
  EXPECT_LT(slices.open_count() * Heavy::heap_bytes(), slices.kMaxBytes * 3 / 2);
  EXPECT_EQ(slices.open_count() + slices.turned_away(), uint64_t{kTooMany});
  EXPECT_NE(slices.end(StackId{kTooMany - 5000}, kA).slice, nullptr);
}

TEST_F(Growth, DeepNestingIsCountedRightByEveryCommand) {
  write(Awkward::kDeep, 2000);
  const Finished counted = shell("hvtrace agg t.hvt 'count(), count(dur), max(dur)' --json");
  EXPECT_THAT(counted.output, HasSubstr(R"x("count()":2000,"count(dur)":2000,"max(dur)":399900)x"));
  EXPECT_EQ(counted.errors, "");
  EXPECT_EQ(output("hvtrace dump t.hvt --where 'dur > 0' | wc -l"), "4000\n");
  EXPECT_THAT(output("hvtrace why t.hvt --json"), HasSubstr(R"("dur":399900)"));
  EXPECT_THAT(output("hvtrace report t.hvt --json"), HasSubstr(":399900"));
}

TEST_F(Growth, SlicesThatCrossAreCountedOnceAndThoseWithNoLengthAreTold) {
  write(Awkward::kCrossed, 200);
  const Finished counted = shell("hvtrace agg t.hvt 'count(), count(dur)' --json");
  EXPECT_THAT(counted.output, HasSubstr(R"x("count()":200,"count(dur)":34)x"));
  EXPECT_THAT(counted.errors, HasSubstr("166 of the slices have no duration"));
  EXPECT_THAT(shell("hvtrace dump t.hvt --where 'dur > 0'").errors, HasSubstr("166 of the slices"));
  EXPECT_THAT(output("hvtrace why t.hvt"), HasSubstr("166 of the slices have no duration"));
}

TEST_F(Growth, ATraceOfManyProgramsCanBeMerged) {
  write(Awkward::kSources, 16'500);
  const Finished merged = shell("hvtrace merge -i t.hvt -o u.hvt");
  ASSERT_EQ(merged.status, 0) << merged.errors;
  EXPECT_THAT(merged.errors, HasSubstr("lost 16,500 records"));
  EXPECT_LT(std::ranges::count(merged.errors, '\n'), 20);
  EXPECT_EQ(TraceFile(folder / "u.hvt").catalog().sources().size(), 16'500U);
}

TEST_F(Growth, WhyAndReportTellOfProgramsThatWereTurnedAway) {
  put("a", R"({"ts":1,"dur":5,"name":"a","pid":1}
{"ts":2,"name":"b","source":"turned away: no descriptors"})");
  merge("-i a");
  for (const std::string command : {"why", "report"})
    EXPECT_THAT(output("hvtrace " + command + " t.hvt"), HasSubstr("Programs of host were turned away"));
}

}  // namespace
}  // namespace hvtrace::test
