#include "engine/engine.hpp"

#include <gmock/gmock.h>
#include <malloc.h>

#include <random>

#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Engine : public testing::Test {
 protected:
  struct Writer {
    SourceId source;
    LaneId lane;
  };

  void start(const MergeOptions& options = {}) {
    engine.emplace(options, trace, HostTime{});
    engine->add_machine("host");
  }
  Writer add(const std::string& name, ClockId clock = kHostClock) {
    if (!engine) start();
    const SourceId source = engine->add_source({{}, kHostMachine, name}, clock, 0ns);
    engine->add_schema(source, {}, {"t", "e", EventKind::kInstant, {{"n"}}});
    return {source, engine->add_lane(source, {})};
  }
  static Chunk chunk_of(std::initializer_list<Nanos> times, bool deferred = false) {
    Chunk chunk;
    for (const Nanos time : times)
      chunk.append(as_ticks(time), {.deferred = deferred}, std::array{Value(chunk.count)});
    return chunk;
  }
  void submit(LaneId lane, std::initializer_list<Nanos> times) { engine->submit(lane, chunk_of(times), 1h); }
  void promise(const Writer& writer, Nanos time) {
    engine->set_watermark(writer.source, {kHostClock, as_ticks(time)});
  }
  std::vector<Nanos> times(const std::string& pattern = "t:e") const {
    std::vector<Nanos> result;
    for (const Record& record : trace.find(pattern)) result.push_back(record.time);
    return result;
  }

  Trace trace;
  std::optional<MergeEngine> engine;
};

TEST_F(Engine, EmitsOnlyBelowTheLowestWatermark) {
  const Writer a = add("a");
  const Writer b = add("b");
  submit(a.lane, {10ns, 30ns, 50ns});
  submit(b.lane, {20ns});
  promise(a, 60ns);
  promise(b, 30ns);
  engine->advance({1ms});
  EXPECT_THAT(times(), ElementsAre(10ns, 20ns));
  EXPECT_EQ(trace.status("host/a").ledger.in_flight(), 2U);
}

TEST_F(Engine, ALaneThatIsWrittenAfterItsDrainStillComesFirst) {
  const Writer a = add("source");
  const LaneId b = engine->add_lane(a.source, {});
  // The clock is read at 100. A is drained; A gets 101 and B gets 102; B is drained.
  submit(a.lane, {90ns});
  submit(b, {102ns});
  promise(a, 100ns);
  engine->advance({1ms});
  submit(a.lane, {101ns});
  engine->finish({2ms});
  EXPECT_THAT(times(), ElementsAre(90ns, 101ns, 102ns));
  EXPECT_THAT(trace.find("hvtrace:*"), IsEmpty());
}

TEST_F(Engine, TiesGoBySourceThenLaneThenWritingThenMarkers) {
  const Writer a = add("a");
  const Writer b = add("b");
  const LaneId second_of_a = engine->add_lane(a.source, {});
  engine->mark(a.source, Marker::kAttach, 5ns);
  submit(b.lane, {5ns});
  submit(second_of_a, {5ns});
  submit(a.lane, {5ns, 5ns});
  engine->finish({1ms});
  ASSERT_EQ(trace.records.size(), 5U);
  EXPECT_EQ(trace.records[0].lane, a.lane);
  EXPECT_EQ(trace.records[1].numbers["n"], 1);
  EXPECT_EQ(trace.records[2].lane, second_of_a);
  EXPECT_EQ(trace.records[3].lane, b.lane);
  EXPECT_EQ(trace.records[4].name, "hvtrace:attach");
}

// A field that can hold a reading keeps a source's records off the quick path, even while it holds none.
TEST_F(Engine, ConvertingInPiecesGivesWhatConvertingEachRecordGives) {
  start();
  std::mt19937_64 random(1);
  const auto some = [&](Nanos most) { return Nanos{random() % static_cast<uint64_t>(most.count())}; };
  const ClockId clock = engine->add_clock({}, kHostClock);
  std::vector<Writer> writers;
  for (const FieldType type : {FieldType::kUint, FieldType::kTime}) {
    const char* name = type == FieldType::kUint ? "quick" : "general";
    const SourceId source = engine->add_source({{}, kHostMachine, name}, clock, 0ns);
    engine->add_schema(source, {}, {"t", "e", EventKind::kInstant, {{"n", type}}});
    writers.push_back({source, engine->add_lane(source, {})});
  }
  Nanos own = 1h;
  Nanos offset = -own;
  for (int round = 0; round < 100; ++round) {
    if (round % 20 == 19) offset += 500ms;
    Chunk chunk;
    std::vector<ClockSample> samples;
    for (int i = 1; i <= 50; ++i) {
      own += 200us + some(2ms);
      // Now and then one steps back, or claims to be from after its arrival.
      const Nanos skew = random() % 400 != 0 ? 0ns : some(200ms) - 100ms;
      chunk.append(as_ticks(own + skew), {}, std::array{Value(uint64_t{0})});
      if (i % 10 == 0)
        samples.push_back({own + offset - some(90us), as_ticks(own + 1ns), own + offset + some(90us)});
    }
    const Nanos arrival = own + offset + some(50us);
    const Nanos error = round % 3 == 0 ? some(5us) : 0ns;
    for (const Writer& writer : writers) engine->submit(writer.lane, chunk, arrival, error);
    engine->add_samples(clock, samples);
    for (const Writer& writer : writers) engine->set_watermark(writer.source, {clock, as_ticks(own)});
    engine->advance({arrival + 1ms});
  }
  engine->finish({own + offset + 1s});

  std::map<std::string, std::vector<std::tuple<Nanos, Nanos, Route>>> by_source;
  for (const Record& record : trace.find("t:e"))
    by_source[record.source].emplace_back(record.time, record.error, record.route);
  EXPECT_GT(by_source["quick"].size(), 4900U);
  EXPECT_TRUE(by_source["quick"] == by_source["general"]);
  EXPECT_EQ(trace.status("host/quick").median_error, trace.status("host/general").median_error);
  EXPECT_THAT(trace.find("hvtrace:retrograde"), testing::Not(IsEmpty()));
}

TEST_F(Engine, PassesOverASilentSourceKeepsItsLateRecordsAndLetsItRejoin) {
  const Writer prompt = add("prompt");
  const Writer silent = add("silent");
  submit(prompt.lane, {1s});
  promise(prompt, 1900ms);
  engine->advance({1900ms});
  EXPECT_THAT(times(), IsEmpty());
  promise(prompt, 2100ms);
  engine->advance({2100ms});
  EXPECT_THAT(times(), ElementsAre(1s));
  EXPECT_EQ(trace.find("hvtrace:stalled").at(0).source, "silent");

  submit(silent.lane, {500ms, 700ms, 2150ms});
  promise(silent, 2200ms);
  promise(prompt, 3s);
  engine->advance({3s});
  EXPECT_EQ(engine->horizon(), 2200ms);
  EXPECT_THAT(times(), ElementsAre(1s, 500ms, 700ms, 2150ms));
  const Record late = trace.find("hvtrace:late").at(0);
  EXPECT_EQ(late.numbers.at("count"), 2);
  EXPECT_EQ(Nanos{late.numbers.at("newest")}, 700ms);
  EXPECT_EQ(trace.status("host/silent").ledger, (Ledger{.produced = 3, .written = 3, .late = 2}));
}

TEST_F(Engine, DeferredRecordsAreNeverLateOrDropped) {
  start({.drop_late = true});
  const Writer a = add("a");
  promise(a, 1s);
  engine->advance({1s});
  engine->submit(a.lane, chunk_of({5ms}, true), 1s);
  submit(a.lane, {6ms});
  engine->finish({2s});
  EXPECT_THAT(times(), ElementsAre(5ms));
  EXPECT_EQ(trace.status("host/a").ledger,
            (Ledger{.produced = 2, .written = 1, .dropped_late = 1, .late = 1, .deferred = 1}));
}

TEST_F(Engine, ARetrogradeRecordTakesItsLanesPreviousTime) {
  const Writer a = add("a");
  submit(a.lane, {100ns, 60ns, 110ns});
  engine->finish({1s});
  EXPECT_THAT(times(), ElementsAre(100ns, 100ns, 110ns));
  EXPECT_EQ(trace.find("t:e")[1].error, 40ns);
  EXPECT_EQ(trace.find("hvtrace:retrograde").at(0).numbers.at("original"), 60);
}

TEST_F(Engine, ASpentBudgetPassesOverTheHolder) {
  start({.memory_budget = 4096});
  const Writer busy = add("busy");
  add("holder");
  size_t submitted = 0;
  while (engine->held_bytes() <= 3072) submit(busy.lane, {Nanos{++submitted}});
  promise(busy, 1s);
  engine->advance({100ms});
  EXPECT_THAT(times(), IsEmpty());
  engine->advance({1s});
  EXPECT_EQ(times().size(), submitted);
  EXPECT_EQ(engine->held_bytes(), 0U);
  EXPECT_EQ(trace.find("hvtrace:stalled").at(0).texts.at("cause"), "memory budget spent");
}

TEST_F(Engine, RejectsRecordsFromTheFutureAndKeepsTheLane) {
  const Writer a = add("a");
  submit(a.lane, {1s, 24h * 365, 2s});
  engine->finish({1h});
  EXPECT_THAT(times(), ElementsAre(1s, 2s));
  EXPECT_EQ(trace.status("host/a").ledger.malformed, 1U);
}

TEST_F(Engine, NoSourceCanWriteMarkers) {
  const Writer a = add("a");
  EXPECT_FALSE(engine->add_schema(a.source, LocalSchemaId{1}, {"hvtrace", "lost"}));
}

TEST_F(Engine, GarbageSpoilsOnlyItsOwnSourceAndIsAllCounted) {
  const Writer good = add("good");
  const Writer bad = add("bad");
  engine->add_schema(
      bad.source, LocalSchemaId{1},
      {"t", "s", EventKind::kSpan, {{"dur", FieldType::kDuration}, {"text", FieldType::kString}}});
  std::mt19937_64 random(1);
  for (int round = 1; round <= 3000; ++round) {
    Chunk chunk = chunk_of({Nanos{round}});
    chunk.append(as_ticks(Nanos{round}), {.schema = LocalSchemaId{1}}, std::array<Value, 2>{5, "some text"});
    chunk.words[random() % chunk.words.size()] ^= random() % 2 == 0 ? random() : Word{1} << random() % 64;
    engine->submit(bad.lane, chunk, 1h);
    submit(good.lane, {Nanos{round}});
  }
  engine->finish({1h});
  EXPECT_EQ(trace.status("host/good").ledger, (Ledger{.produced = 3000, .written = 3000}));
  EXPECT_GT(trace.status("host/bad").ledger.malformed, 1000U);
  EXPECT_EQ(trace.status("host/bad").ledger.in_flight(), 0U);
}

TEST_F(Engine, RecordsOfASleepCollapseInOrderOnTheAbsoluteClock) {
  start({.absolute_clock = true});
  const Writer a = add("a");
  const Writer b = add("b");
  engine->advance({1s});
  submit(a.lane, {4s, 11'200ms});
  submit(b.lane, {3s});
  engine->finish({11'300ms, 10s});
  const auto records = trace.find("t:e");
  ASSERT_EQ(records.size(), 3U);
  EXPECT_EQ(records[0].source, "b");
  EXPECT_EQ(records[0].time, records[1].time);
  EXPECT_EQ(records[2].time, 1200ms);
  EXPECT_THAT(times("hvtrace:clock_break"), ElementsAre(records[0].time));
}

TEST_F(Engine, APausedMachineHoldsNobodyUp) {
  const Writer host = add("host");
  const MachineId guest = engine->add_machine("guest");
  engine->add_source({{}, guest, "kernel"}, engine->add_clock({}, kHostClock), 0ns);
  engine->machine_paused(guest, 50ms);
  submit(host.lane, {60ms});
  promise(host, 100ms);
  engine->advance({100ms});
  EXPECT_THAT(times(), ElementsAre(60ms));
}

// A guest's clock is sampled at 100 ms and then not until it has been passed over. It makes a record at 150
// ms.
class EngineWithAStalledGuest : public Engine {
 protected:
  void stall_after_delivery_at(Nanos arrival, const MergeOptions& options = {}) {
    start(options);
    clock = engine->add_clock({}, kHostClock);
    const Writer guest = add("guest", clock);
    sample_at(100ms);
    engine->set_watermark(guest.source, {clock, as_ticks(90ms)});
    engine->submit(guest.lane, chunk_of({150ms}), arrival);
    engine->advance({2500ms});
    ASSERT_EQ(trace.find("hvtrace:stalled").size(), 1U);
  }
  void sample_at(Nanos time) {
    engine->add_samples(clock, std::array{ClockSample{time - 1us, as_ticks(time), time + 1us}});
  }

  ClockId clock{};
};

TEST_F(EngineWithAStalledGuest, ThatIsOnlySlowKeepsNarrowBounds) {
  stall_after_delivery_at(1200ms);
  sample_at(2600ms);
  engine->finish({2700ms});
  const std::vector<Record> records = trace.find("t:e");
  ASSERT_EQ(records.size(), 1U);
  EXPECT_LT(records[0].error, 3ms);
  EXPECT_LE(std::chrono::abs(records[0].time - 150ms), records[0].error);
  EXPECT_EQ(trace.status("host/guest").ledger, (Ledger{.produced = 1, .written = 1, .late = 1}));
}

TEST_F(EngineWithAStalledGuest, ThatFellSilentHasItsLastRecordsPutOutAtOnce) {
  stall_after_delivery_at(200ms);
  EXPECT_EQ(trace.status("host/guest").ledger, (Ledger{.produced = 1, .written = 1}));
}

TEST_F(EngineWithAStalledGuest, LosesNothingToWaitingWhereLateRecordsAreDropped) {
  stall_after_delivery_at(1200ms, {.drop_late = true});
  EXPECT_EQ(trace.status("host/guest").ledger, (Ledger{.produced = 1, .written = 1}));
}

TEST_F(EngineWithAStalledGuest, ThatNeverAnswersAgainLosesNothing) {
  stall_after_delivery_at(1200ms);
  engine->finish({2700ms});
  EXPECT_EQ(trace.status("host/guest").ledger.written, 1U);
}

TEST_F(Engine, AChunksOwnBoundReachesItsRecords) {
  const Writer a = add("a");
  engine->submit(a.lane, chunk_of({1ms, 2ms}), 1s, 1000ns);
  engine->submit(a.lane, chunk_of({4ms, 3ms}), 1s, 1000ns);
  engine->finish({1s});
  for (const size_t i : {0U, 1U, 2U}) EXPECT_EQ(trace.find("t:e").at(i).error, 1008ns);
  EXPECT_EQ(trace.status("host/a").median_error, 1008ns);
}

// It keeps nothing, so that the heap shows the engine alone.
struct Tally final : Consumer {
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      in_order &= event.time >= std::exchange(newest, event.time);
      ordered += event.lane == watched && event.tid == kWriter ? 1U : 0U;
      if (event.schema == SchemaId{raw(Marker::kRetrograde)}) retrograde += event.payload[0];
    }
    if (!events.empty()) peak_heap = std::max(peak_heap, heap_bytes());
  }
  void consume_side(std::span<const Event> /*events*/) override {}

  static size_t heap_bytes() { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; }
  static constexpr Tid kWriter{7};

  LaneId watched{};
  uint64_t ordered = 0;  // Of the watched lane.
  uint64_t retrograde = 0;
  bool in_order = true;
  Nanos newest = -kNever;
  size_t peak_heap = 0;
};

class EngineMemory : public testing::Test {
 protected:
  static constexpr Nanos kStart = 24h * 3650;
  static constexpr Nanos kRound = 100ms;
  struct Writer {
    SourceId source;
    LaneId lane;
    ClockId clock;
  };

  // A sanitizer's heap does not show. The other checks still hold there.
  static bool heap_shows() {
    const size_t before = Tally::heap_bytes();
    const std::vector<char> probe(1 << 16);
    return Tally::heap_bytes() >= before + probe.size();
  }
  void start(const MergeOptions& options) {
    engine.reset();
    now = kStart;
    tally.peak_heap = 0;
    tally.newest = -kNever;
    heap_at_start = Tally::heap_bytes();
    engine.emplace(options, tally, HostTime{now});
    engine->add_machine("host");
  }
  Writer add(bool own_clock) {
    const ClockSpec spec{own_clock ? ClockOwner::kSource : ClockOwner::kMachine};
    const ClockId clock = own_clock ? engine->add_clock(spec, kHostClock) : kHostClock;
    const SourceId source = engine->add_source({.name = "source", .clock = spec}, clock, now);
    engine->add_schema(source, {}, {"t", "e"});
    const Writer writer{source, engine->add_lane(source, {}), clock};
    answer(writer);
    return writer;
  }
  void submit(LaneId lane, Nanos first, int records, Nanos step = 1ns) {
    Chunk chunk{ChunkWords(kHeaderWords * static_cast<size_t>(records), RecordHeader{Tally::kWriter}.pack()),
                static_cast<uint64_t>(records)};
    Word* const words = chunk.words.data();
    for (int64_t i = 0, ticks = first.count(), by = step.count(); i < records; ++i)
      words[2 * i] = static_cast<Word>(ticks + i * by);
    engine->submit(lane, std::move(chunk), now);
  }
  void answer(const Writer& writer, Nanos behind = 1us) {
    engine->add_samples(writer.clock, std::array{ClockSample{now - 10ns, as_ticks(now), now}});
    engine->set_watermark(writer.source, {writer.clock, as_ticks(now - behind)});
  }
  size_t peak_heap() const { return tally.peak_heap - std::min(tally.peak_heap, heap_at_start); }

  Tally tally;
  std::optional<MergeEngine> engine;
  Nanos now = kStart;
  size_t heap_at_start = 0;
};

TEST_F(EngineMemory, NoFloodBreaksTheBudgetOrDisplacesAnotherSource) {
  constexpr size_t kBudget = size_t{256} << 10;
  constexpr Nanos kYears = 24h * 2000;
  struct Vice {
    const char* name;
    Nanos offset = 0ns;  // Of its records.
    Nanos step = 1ns;
    std::optional<Nanos> behind = 1us;  // Its watermark, if it answers.
  };
  for (const Vice& vice : {Vice{"prompt"},
                           {"silent", 0ns, 1ns, std::nullopt},
                           {"slow", 0ns, 1ns, 1900ms},
                           {"ahead", kYears, 1ns, -kYears},
                           {"behind", -kYears, 1ns, kYears},
                           {"backwards", 0ns, -1ns, std::nullopt}}) {
    for (const bool own_clock : {false, true}) {
      SCOPED_TRACE(std::string(vice.name) + (own_clock ? ", on its own clock" : ""));
      start({.drop_late = true, .memory_budget = kBudget});
      // It trails by a round, as a kernel does.
      const Writer good = add(false);
      const Writer bad = add(own_clock);
      tally.watched = good.lane;
      tally.ordered = 0;
      constexpr int kRounds = 25;
      for (int round = 0; round < kRounds; ++round) {
        now += kRound;
        for (int chunk = 0; chunk < 20; ++chunk)
          submit(bad.lane, now - 50ms + chunk * 1ms + vice.offset, 500, vice.step);
        submit(good.lane, now - 150ms * (round > 0) - 1ms, 100);
        ASSERT_LE(engine->held_bytes(), kBudget);
        if (vice.behind) answer(bad, *vice.behind);
        answer(good, kRound);
        engine->advance({now});
      }
      engine->finish({now});
      EXPECT_EQ(tally.ordered, kRounds * 100U);
      EXPECT_TRUE(tally.in_order);
      EXPECT_EQ(engine->catalog().status(bad.source).ledger.produced, kRounds * 20 * 500U);
      EXPECT_EQ(engine->catalog().status(bad.source).ledger.in_flight(), 0U);
      EXPECT_LT(peak_heap(), 8 * kBudget);
    }
  }
}

TEST_F(EngineMemory, ACrowdOfMarkersIsJoinedAndKeepsItsCount) {
  start({});
  const Writer writer = add(false);
  now += 1s;
  constexpr int kRecords = 3 * MarkerQueue::kCrowd;
  submit(writer.lane, now - 1ms, kRecords, -1ns);
  engine->finish({now});
  EXPECT_EQ(tally.retrograde, kRecords - 1U);
  // A record waits in 56 bytes, and a marker in under 256.
  EXPECT_LT(peak_heap(), kRecords * 56 + MarkerQueue::kCrowd * 256);
}

TEST_F(EngineMemory, SparseSchemaIdsCannotTakeAllOfIt) {
  start({});
  int accepted = 0;
  for (int i = 0; i < 20; ++i)
    accepted += engine->add_schema(add(false).source, LocalSchemaId{65'000}, {"t", "e"}) ? 1 : 0;
  EXPECT_THAT(accepted, testing::AllOf(testing::Ge(8), testing::Le(16)));
  EXPECT_TRUE(engine->add_schema(add(false).source, LocalSchemaId{100}, {"t", "e"}));
}

TEST_F(EngineMemory, IsFixedWhileSourcesComeAndGoForWeeks) {
  for (const bool absolute : {false, true}) {
    start({.absolute_clock = absolute, .reuse_ids = true});
    size_t settled = 0;
    for (int round = 0; round < 3000; ++round) {
      const Writer writer = add(round % 2 == 0);
      now += 10min;
      submit(writer.lane, now - 1ms, 3);
      answer(writer);
      engine->end_source(writer.source, Ending::kUnregistered, now);
      engine->advance({now});
      ASSERT_EQ(engine->catalog().status(writer.source).ledger.written, 3U);
      if (round == 500) settled = Tally::heap_bytes();
    }
    EXPECT_LE(engine->catalog().sources().size(), 3U);
    EXPECT_LE(engine->catalog().lanes().size(), 6U);
    EXPECT_LE(Tally::heap_bytes(), settled + 4096);
  }
}

TEST_F(EngineMemory, GrowsNoFasterThanTheLanes) {
  if (!heap_shows()) GTEST_SKIP() << "the heap cannot be measured under a sanitizer";
  const auto peak_with = [&](size_t count) {
    start({});
    const Writer writer = add(false);
    std::vector<LaneId> lanes(count);
    for (LaneId& lane : lanes) lane = engine->add_lane(writer.source, {});
    for (int round = 0; round < 3; ++round) {
      now += kRound;
      for (const LaneId lane : lanes) submit(lane, now - 1ms, 10);
      answer(writer);
      engine->advance({now});
    }
    return peak_heap();
  };
  const size_t few = peak_with(400);
  EXPECT_LE(peak_with(4000), 10 * few);
}

TEST(Interleaver, AgreesWithAStableSort) {
  std::mt19937_64 random(2);
  for (const size_t inputs : {1U, 2U, 3U, 17U, 1030U}) {
    std::vector<std::vector<Event>> lanes(inputs);
    std::vector<Event> expected;
    Interleaver interleaver;
    for (uint32_t lane = 0; lane < inputs; ++lane) {
      // Ties, and steps too long for one pass of the tree.
      Nanos time{-5};
      for (size_t left = random() % 40; left > 0; --left) {
        time += Nanos{static_cast<int64_t>(random() % 16 == 0 ? random() >> 8 : random() % 3)};
        lanes[lane].push_back({time, 0ns, nullptr, LaneId{lane}, {}, Tid{static_cast<int32_t>(left)}});
      }
      expected.insert(expected.end(), lanes[lane].begin(), lanes[lane].end());
      interleaver.add_input();
      interleaver.add_piece({std::span(lanes[lane]).first(lanes[lane].size() / 2)});
      interleaver.add_piece({std::span(lanes[lane]).subspan(lanes[lane].size() / 2)});
    }
    sort_by_time(expected);
    struct Keeper final : Consumer {
      void consume(std::span<const Event> more) override {
        events.insert(events.end(), more.begin(), more.end());
      }
      void consume_side(std::span<const Event> /*events*/) override {}
      std::vector<Event> events;
    } merged;
    BatchBuilder out(merged);
    interleaver.drain(out);
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), merged.events.begin(), merged.events.end(),
                           [](const Event& a, const Event& b) { return a.lane == b.lane && a.tid == b.tid; }))
        << inputs;
  }
}

TEST(ErrorTally, RoundsUpByAtMostAThirtySecond) {
  std::mt19937_64 random(3);
  for (int i = 0; i < 2000; ++i) {
    const Nanos error{static_cast<int64_t>(random() >> (2 + random() % 62))};
    ErrorTally tally;
    const Nanos rounded = tally.add(error);
    ASSERT_GE(rounded, error);
    ASSERT_LE(rounded - error, error / 32);
    ASSERT_EQ(tally.max(), rounded);
    ASSERT_EQ(tally.median(), rounded);
  }
}

}  // namespace
}  // namespace hvtrace::test
