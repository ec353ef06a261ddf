#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "base/files.hpp"
#include "file/cut.hpp"
#include "file/trace_writer.hpp"
#include "model/flows.hpp"
#include "model/slices.hpp"
#include "model/thread_states.hpp"
#include "record/batch_builder.hpp"
#include "record/markers.hpp"
#include "storage/flight_recorder.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

// A stream with slices A and B, points and scheduler events, on a thread's lane and on two CPUs.
class Model : public testing::Test {
 protected:
  // The markers' schemas come first.
  enum Kind : uint32_t {
    kBeginA = raw(Marker::kDetach) + 1,
    kEndA,
    kBeginB,
    kEndB,
    kPoint,
    kSwitch,
    kWaking
  };
  enum Lane : uint32_t { kThreadLane, kCpu0, kCpu1 };

  static std::vector<Definition> definitions() {
    std::vector<Definition> all{TraceInfo{},
                                MachineInfo{{}, "host"},
                                SourceInfo{{}, {}, "app"},
                                LaneInfo{},
                                LaneInfo{LaneId{kCpu0}, {}, {LaneKind::kCpu, "", 0}},
                                LaneInfo{LaneId{kCpu1}, {}, {LaneKind::kCpu, "", 1}}};
    const std::vector<Field> fields{{"first"}, {"second"}};
    std::vector<Schema> schemas = marker_schemas();
    schemas.insert(schemas.end(), {{"t", "A", EventKind::kBegin, fields},
                                   {"t", "A", EventKind::kEnd, fields},
                                   {"t", "B", EventKind::kBegin, fields},
                                   {"t", "B", EventKind::kEnd, fields},
                                   {"t", "point", {}, fields},
                                   {"sched", "sched_switch", {}, {{"next_pid"}, {"prev_state"}}},
                                   {"sched", "sched_waking", {}, {{"pid"}, {"target_cpu"}}}});
    for (uint32_t id = 0; const Schema& schema : schemas)
      all.emplace_back(SchemaInfo{SchemaId{id++}, schema});
    return all;
  }

  Model() {
    for (const Definition& definition : definitions()) catalog.apply(definition);
  }

  // Each event is 1 ns after the one before.
  void add(Kind kind, int32_t tid = 9, Lane lane = kThreadLane, int64_t first = 0, int64_t second = 0) {
    events.push({Nanos{events.size()}, 0ns, nullptr, LaneId{lane}, SchemaId{kind}, Tid{tid}},
                std::array<Value, 2>{first, second});
  }

  void add_points(int count) {
    for (int64_t i = 0; i < count; ++i) add(kPoint, 9, kThreadLane, i * i * i);
  }

  void play(Sink& sink) {
    BatchBuilder out(sink);
    for (const Definition& definition : definitions()) out.define(definition);
    out.write(events.events());
    out.finish();
  }

  // The begins that a cut of the last event starts with.
  std::vector<std::string> open_in_cut() {
    TraceWriter writer{OutputFile(folder / "t.hvt")};
    play(writer);
    TraceFile file(folder / "t.hvt");
    cut(file, {Nanos{events.size() - 1}, kNever, true}, OutputFile(folder / "cut.hvt"));
    return begins_in(Trace(folder / "cut.hvt"));
  }

  static std::vector<std::string> begins_in(const Trace& trace) {
    std::vector<std::string> begins;
    for (const Record& record : trace.find("t:*", EventKind::kBegin)) {
      begins.push_back(record.name + "@" + std::to_string(record.time.count()));
    }
    return begins;
  }

  static constexpr StackId kStack{};
  TempFolder folder;
  Catalog catalog;
  EventBuffer events;
};

TEST_F(Model, AnEndCutsOffTheSlicesInsideItsOwn) {
  SliceTracker<int> slices(catalog);
  slices.begin(kStack, SchemaId{kBeginA}) = 1;
  slices.begin(kStack, SchemaId{kBeginB}) = 2;
  const auto ended = slices.end(kStack, SchemaId{kEndA});
  ASSERT_TRUE(ended.was_open);
  EXPECT_EQ(ended.slice->note, 1);
  ASSERT_EQ(ended.cut_off.size(), 1U);
  EXPECT_EQ(ended.cut_off[0].note, 2);
  EXPECT_EQ(slices.open_count(), 0U);

  // The two only overlapped, after all.
  const auto late = slices.end(kStack, SchemaId{kEndB});
  EXPECT_FALSE(late.was_open);
  ASSERT_NE(late.slice, nullptr);
  EXPECT_EQ(late.slice->note, 2);
  EXPECT_EQ(slices.end(kStack, SchemaId{kEndB}).slice, nullptr);
}

TEST_F(Model, EveryBeginIsPairedOrGivenUpExactlyOnce) {
  std::mt19937 random(1);
  SliceTracker<size_t> slices(catalog, 6);
  std::vector<int> settled;
  std::vector<std::pair<StackId, Kind>> begun;
  slices.on_unpaired = [&](const auto& slice) { ++settled[slice.note]; };
  for (int i = 0; i < 50'000; ++i) {
    // A few busy stacks, and enough others that empty ones are swept away.
    const StackId stack{random() % (i % 2 == 0 ? 3 : 5000)};
    const Kind begin = random() % 2 == 0 ? kBeginA : kBeginB;
    if (random() % 2 == 0) {
      slices.begin(stack, SchemaId{begin}) = begun.size();
      begun.emplace_back(stack, begin);
      settled.push_back(0);
    } else if (const auto* slice = slices.end(stack, SchemaId{begin + 1}).slice) {
      ASSERT_EQ(begun[slice->note], std::pair(stack, begin));
      ++settled[slice->note];
    }
    ASSERT_LE(slices.open_on(stack).size(), 6U);
  }
  slices.finish();
  EXPECT_EQ(slices.open_count(), 0U);
  EXPECT_EQ(std::ranges::count(settled, 1), std::ssize(settled));
}

TEST_F(Model, ALostEndLeavesNothingOpenInACut) {
  for (const Kind kind : {kBeginA, kBeginB, kEndA}) add(kind);
  add_points(10);
  EXPECT_THAT(open_in_cut(), testing::IsEmpty());
}

TEST_F(Model, ALostEndLeavesNothingOpenInACheckpoint) {
  for (const Kind kind : {kBeginA, kBeginB, kEndA, kBeginB}) add(kind);
  add_points(300'000);
  EXPECT_THAT(open_in_cut(), testing::ElementsAre("t:B@3"));
  EXPECT_EQ(std::ranges::count(TraceFile(folder / "t.hvt").file().blocks(), hvt::BlockType::kCheckpoint,
                               [](auto& block) { return block.header.type; }),
            1);
}

TEST_F(Model, ALostEndLeavesNothingOpenInARingsSnapshot) {
  for (const Kind kind : {kBeginA, kBeginB, kEndA, kBeginB}) add(kind);
  add_points(50'000);
  FlightRecorder ring(4096);
  play(ring);
  Trace trace;
  ring.snapshot().play(trace);
  ASSERT_LT(trace.records.size(), 25'000U);
  EXPECT_THAT(begins_in(trace), testing::ElementsAre("t:B@3"));
}

TEST_F(Model, ASliceFollowsItsThreadFromCpuToCpuAndEndsWithAThreadThatHadALane) {
  add(kBeginA, 1, kCpu0);
  add(kBeginB, 1, kCpu0);
  add(kBeginB, 2, kCpu0);
  add(kEndB, 1, kCpu1);
  add(kBeginA, 3);
  add(kBeginA, 4);
  add_points(1);
  EXPECT_THAT(open_in_cut(), testing::ElementsAre("t:A@0", "t:B@2", "t:A@5"));
}

TEST_F(Model, AThreadRunsSleepsAndIsWoken) {
  add(kSwitch, 0, kCpu0, 5);
  add(kWaking, 6, kCpu1, 5);  // It has not left its CPU yet.
  add(kSwitch, 5, kCpu0, 0, 1);
  add(kWaking, 6, kCpu1, 5);
  add(kPoint, 5, kCpu1);  // Its switch in was lost.
  add(kSwitch, 5, kCpu1, 6, 0x100);
  using Change = std::tuple<int64_t, ThreadState, uint32_t>;
  std::vector<Change> changes;
  ThreadTracker threads(catalog, [&](const ThreadChange& change) {
    if (change.tid == Tid{5}) changes.emplace_back(change.cause.time.count(), change.state, change.cpu);
  });
  EventRoles roles(catalog);
  for (const Event& event : events.events()) threads.update(event, roles.of(event));
  using enum ThreadState;
  EXPECT_EQ(changes,
            (std::vector<Change>{
                {0, kOnCpu, 0}, {2, kAsleep, 0}, {3, kRunnable, 0}, {4, kOnCpu, 1}, {5, kRunnable, 1}}));
}

TEST(FlowTracker, KeepsTheStartOfAFlowThatGoesOnAndForgetsTheOthers) {
  FlowTracker flows;
  EXPECT_TRUE(flows.note(1, 5ns));
  for (uint64_t flow = 2; flow < 600'000; ++flow) {
    ASSERT_TRUE(flows.note(flow, 6ns));
    if (flow % 100'000 == 0) {
      EXPECT_FALSE(flows.note(1, 7ns));
    }
  }
  EXPECT_EQ(flows.start_of(1), 5ns);
  EXPECT_EQ(flows.start_of(2), std::nullopt);
}

}  // namespace
}  // namespace hvtrace::test
