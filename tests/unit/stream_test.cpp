// Batches, and the ways that they travel: through a session's view, over a socket or a ring, and into a file.
#include "service/stream.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "engine/engine.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "file/trim_sink.hpp"
#include "recorder/view.hpp"

namespace hvtrace::test {
namespace {

using service::StreamRing;

// Keeps every batch, as a queue to another thread would.
struct BatchQueue final : Sink {
  void write(const SharedBatch& batch) override { batches.push_back(batch); }
  void flush() override {}
  void finish() override {}

  // A hash of each record but the markers, with all that it means and none of its ids.
  std::vector<uint64_t> records(const std::string& but = "") const {
    std::vector<uint64_t> all;
    for (const SharedBatch& batch : batches) {
      for (const Event& event : batch->events) {
        const Schema& schema = batch->catalog.schema(event.schema);
        if (is_marker(schema) || schema.name == but) continue;
        uint64_t hash = raw(as_ticks(event.time)) * 31 + raw(as_ticks(event.error));
        hash =
            hash * 31 + static_cast<uint8_t>(schema.name[0]) + batch->catalog.lane(event.lane).spec.cpu * 256;
        hash = hash * 31 + static_cast<uint32_t>(event.tid);
        for (size_t i = 0; i < event.payload_words; ++i) hash = hash * 31 + event.payload[i];
        all.push_back(hash);
      }
    }
    return all;
  }

  std::vector<SharedBatch> batches;
};

// Rounds of one to three lanes, with long runs of like records and stretches of mixed ones.
BatchQueue merged_rounds(int rounds) {
  BatchQueue queue;
  MergeEngine engine({}, queue, {});
  const SourceId source = engine.add_source(
      {{}, engine.add_machine("host"), "app", SourceRole::kProcess, Pid{5}, {}, Uid{0}}, kHostClock, 0ns);
  engine.add_schema(source, LocalSchemaId{0},
                    {"t", "numbers", EventKind::kInstant, {{"n"}, {"prev_pid"}, {"cpu"}}});
  engine.add_schema(source, LocalSchemaId{1},
                    {"t", "span", EventKind::kSpan, {{"dur", FieldType::kDuration}}});
  engine.add_schema(source, LocalSchemaId{2},
                    {"t", "text", EventKind::kInstant, {{"s", FieldType::kString}}});
  std::vector<LaneId> lanes;
  for (uint32_t cpu = 0; cpu < 3; ++cpu)
    lanes.push_back(engine.add_lane(source, {LaneKind::kThread, "", cpu}));
  std::mt19937_64 random(1);
  for (int round = 0; round < rounds; ++round) {
    const Nanos end = (round + 1) * 1s;
    for (const LaneId lane : std::span(lanes).first(round % 4 == 3 ? 3 : 1)) {
      Chunk chunk;
      RecordHeader header;
      const uint64_t run = round % 3 == 0 ? 2 : 700;
      for (Nanos time = end - 1s; chunk.count < 6000; time += Nanos{random() % 100'000}) {
        if (random() % run == 0)
          header = {Tid{static_cast<int32_t>(random() % 600)},
                    LocalSchemaId{static_cast<uint16_t>(random() % 3)}};
        const std::string text(random() % 20, 'x');
        const std::array<Value, 5> values{random() >> random() % 64, random() % 9, random() % 300,
                                          random() % 999, text.c_str()};
        const size_t schema = raw(header.schema);
        chunk.append(as_ticks(time), header,
                     schema == 0 ? std::span(values).first(3) : std::span(values).subspan(2 + schema, 1));
      }
      engine.submit(lane, std::move(chunk), end);
    }
    engine.name_thread(kHostMachine, {Tid{1}, Pid{5}, std::to_string(round)});
    engine.set_watermark(source, {kHostClock, as_ticks(end)});
    engine.advance({end});
    EXPECT_EQ(queue.batches.back()->horizon, end);
  }
  engine.finish({rounds * 1s});
  return queue;
}

TEST(Batch, OutlivesItsEngineWithTheCatalogOfItsTime) {
  const BatchQueue queue = merged_rounds(8);
  std::thread([&] {
    size_t records = 0;
    size_t payload_bytes = 0;
    size_t bytes = 0;
    Nanos horizon = -kNever;
    for (const SharedBatch& batch : queue.batches) {
      for (const Event& event : batch->events) {
        ASSERT_GE(event.time, horizon);
        ASSERT_EQ(batch->catalog.thread(kHostMachine, Tid{1})->name, std::to_string(event.time / 1s));
        payload_bytes += event.payload_words * sizeof(Word);
      }
      horizon = batch->horizon;
      records += batch->events.size();
      bytes += batch->bytes();
    }
    EXPECT_EQ(records, 12 * 6000U);
    EXPECT_GE(bytes, records * sizeof(Event) + payload_bytes);
  }).join();
  EXPECT_EQ(queue.records(), merged_rounds(8).records());
}

TEST(Batch, ComesBackWholeFromBlocksThatWorkersCompressed) {
  const BatchQueue queue = merged_rounds(32);
  const TempFolder folder;
  TraceWriter writer{OutputFile(folder / "t.hvt")};
  for (const SharedBatch& batch : queue.batches) writer.write(batch);
  writer.finish();
  BatchQueue read;
  TraceFile file(folder / "t.hvt");
  file.replay(read);
  EXPECT_TRUE(file.complete());
  EXPECT_TRUE(read.records() == queue.records());
}

TEST(View, PassesAndCountsExactlyWhatItsSessionWants) {
  const BatchQueue queue = merged_rounds(8);
  for (const std::string unwanted : {"none", "span"}) {
    BatchQueue passed;
    View view(passed);
    view.begin(
        {{.patterns = {"t:*", "!t:" + unwanted}, .kernel = false}, [](const std::string&) { return false; }},
        false, {}, queue.batches.front()->catalog);
    for (const SharedBatch& batch : std::span(queue.batches).subspan(1)) view.write(batch, Room::kPlenty);
    view.end(8s, {});
    EXPECT_TRUE(passed.records() == queue.records(unwanted));
    EXPECT_EQ(passed.batches.back()->catalog.status({}).ledger.written, queue.records(unwanted).size());
  }
}

TEST(View, SaysThatASourceHasEndedOnlyOnceItsLossIsCounted) {
  for (const bool session_ends_first : {false, true}) {
    BatchQueue merged;
    MergeEngine engine({}, merged, {});
    const MachineId host = engine.add_machine("host");
    const SourceId slow =
        engine.add_source({{}, host, "slow", SourceRole::kProcess, Pid{4}, {}, Uid{0}}, kHostClock, 0ns);
    const SourceId dead =
        engine.add_source({{}, host, "dead", SourceRole::kProcess, Pid{5}, {}, Uid{0}}, kHostClock, 0ns);
    engine.count_lost(dead, 7, "test", 500ms);
    engine.end_source(dead, Ending::kDied, 500ms);
    BatchQueue passed;
    View view(passed);
    view.begin({{.patterns = {"*"}}, [](const std::string&) { return false; }}, false, {},
               merged.batches.front()->catalog);
    const auto status_at = [&](Nanos horizon) {
      merged.batches.clear();
      engine.set_watermark(slow, {kHostClock, as_ticks(horizon)});
      engine.advance({1s});
      for (const SharedBatch& batch : merged.batches) view.write(batch, Room::kPlenty);
      view.settle(horizon, Room::kPlenty);
      return passed.batches.back()->catalog.status(dead);
    };
    EXPECT_EQ(status_at(400ms).ending, Ending::kRunning);
    if (session_ends_first) view.end(400ms, {});
    const SourceStatus last =
        session_ends_first ? passed.batches.back()->catalog.status(dead) : status_at(600ms);
    EXPECT_EQ(last.ending, Ending::kDied);
    EXPECT_EQ(last.ledger, (Ledger{.produced = 7, .lost = 7}));
  }
}

TEST(View, StopsGrowingWithShortLivedProgramsAndStillGivesANewNameItsOwnSource) {
  BatchQueue merged;
  MergeEngine engine({.reuse_ids = true}, merged, {});
  const MachineId host = engine.add_machine("host");
  BatchQueue passed;
  View view(passed);
  view.begin({{.patterns = {"*"}}, [](const std::string&) { return false; }}, false, {},
             merged.batches.front()->catalog);
  int32_t programs = 0;
  for (Nanos now = 0s; programs < 6000; now += 1s) {
    merged.batches.clear();
    for (int i = 0; i < 500; ++i) {
      const Pid pid{++programs};
      const SourceId source = engine.add_source(
          {{}, host, programs == 6000 ? "server" : "job", SourceRole::kProcess, pid, {}, Uid{0}}, kHostClock,
          now);
      engine.count_lost(source, 1, "test", now);
      engine.end_source(source, Ending::kUnregistered, now);
    }
    engine.advance({now + 1s});
    for (const SharedBatch& batch : merged.batches) view.write(batch, Room::kPlenty);
    view.settle(now + 1s, Room::kPlenty);
  }
  const Catalog& catalog = passed.batches.back()->catalog;
  ASSERT_EQ(catalog.sources().size(), 4502U);
  EXPECT_EQ(catalog.source(SourceId{4500}).name, "job");
  EXPECT_EQ(catalog.status(SourceId{4500}).ledger, (Ledger{.produced = 1499, .lost = 1499}));
  EXPECT_EQ(catalog.sources().back().pid, Pid{6000});
}

TEST(TrimSink, NamesTheThreadsThatRecordsReferToWithTheirProcessesAndAncestors) {
  BatchQueue whole;
  BatchBuilder recording(whole);
  recording.define(MachineInfo{kHostMachine, "host"});
  recording.define(SourceInfo{{}, kHostMachine, "kernel", SourceRole::kKernel});
  recording.define(LaneInfo{{}, {}, {LaneKind::kCpu}});
  recording.define(
      SchemaInfo{{}, {"sched", "sched_switch", EventKind::kInstant, {{"next_pid"}, {"next_prio"}}}});
  for (const ThreadName& thread : {ThreadName{Tid{1}, Pid{1}, "init"},
                                   {Tid{10}, Pid{10}, "server", Pid{1}},
                                   {Tid{11}, Pid{10}, "worker", Pid{1}},
                                   {Tid{20}, Pid{20}, "next"},
                                   {Tid{120}, Pid{120}, "gone"}}) {
    recording.define(ThreadInfo{kHostMachine, thread});
  }
  recording.send();
  BatchQueue part;
  TrimSink trim(part);
  trim.begin(recording.catalog(), {});
  EventBuffer events;
  events.push({1s, 0ns, nullptr, {}, {}, Tid{11}, 0, Route::kOrdered}, std::array<Value, 2>{20, 120});
  recording.write(events.events());
  recording.send();
  trim.write(whole.batches.back());
  trim.finish();
  std::set<std::string> names;
  for (const ThreadInfo& info : part.batches.back()->catalog.threads()) names.insert(info.thread.name);
  EXPECT_EQ(names, (std::set<std::string>{"init", "server", "worker", "next"}));
  EXPECT_EQ(part.records(), whole.records());
}

// The merger gives a dead guest's lane ids to other guests. A view must not keep a lane for each such pair.
TEST(View, StopsGrowingWhileGuestsComeAndGo) {
  constexpr int kGuests = 16;
  constexpr int kThreads = 200;
  constexpr int kRounds = 400;
  struct Viewer final : Sink {
    void write(const SharedBatch& batch) override {
      if (view.running()) view.write(batch, Room::kPlenty);
    }
    void flush() override {}
    void finish() override {}
    BatchQueue passed;
    View view{passed};
  } viewer;
  MergeEngine engine({.reuse_ids = true}, viewer, {});
  engine.add_machine("host");
  std::array<MachineId, kGuests> guests{};
  for (size_t i = 0; i < guests.size(); ++i) guests[i] = engine.add_machine(std::to_string(i));
  engine.advance({0ns});
  viewer.view.begin({{.patterns = {"t:*"}, .kernel = false}, [](const std::string&) { return true; }}, false,
                    {}, engine.sent_catalog());

  std::map<size_t, SourceId> running;
  std::mt19937 random(1);
  for (int round = 0; round < kRounds; ++round) {
    const Nanos now = (round + 1) * 1s;
    const size_t guest = random() % kGuests;
    if (running.contains(guest)) engine.end_source(running[guest], Ending::kUnregistered, now);
    const SourceId source = running[guest] = engine.add_source(
        {{}, guests[guest], "app", SourceRole::kProcess, Pid{5}, {}, Uid{0}}, kHostClock, now);
    engine.add_schema(source, LocalSchemaId{0}, {"t", "life", EventKind::kInstant, {}});
    for (int thread = 0; thread < kThreads; ++thread) {
      Chunk chunk;
      chunk.append(as_ticks(now), {Tid{thread}}, {});
      engine.submit(engine.add_lane(source, {LaneKind::kThread}), std::move(chunk), now);
    }
    for (const auto& [index, id] : running) engine.set_watermark(id, {kHostClock, as_ticks(now + 500ms)});
    engine.advance({now + 500ms});

    std::set<LaneId> lanes;
    for (const SharedBatch& batch : std::exchange(viewer.passed.batches, {})) {
      for (const Event& event : batch->events) {
        const Catalog& catalog = batch->catalog;
        if (is_marker(catalog.schema(event.schema))) continue;
        ASSERT_EQ(catalog.machine(catalog.source_of(event.lane).machine).name, std::to_string(guest));
        lanes.insert(event.lane);
      }
      // Past the limit, a guest needs lanes for its program and for those whose ids are not yet reused.
      ASSERT_LE(batch->catalog.lanes().size(), 32'768U + 4 * kGuests * kThreads);
    }
    ASSERT_EQ(lanes.size(), size_t{kThreads});
  }
}

// The reader comes late, so the ring fills and the socket takes over until it has room again.
TEST(Stream, DeliversAllInOrderWithOrWithoutARing) {
  const BatchQueue queue = merged_rounds(32);
  for (const bool has_ring : {false, true}) {
    std::optional<StreamRing> ring = has_ring ? StreamRing::create() : std::nullopt;
    ASSERT_EQ(ring.has_value(), has_ring);
    EventLoop loop;
    auto [ours, theirs] = service::make_stream();
    service::StreamWriter writer(loop, std::move(ours),
                                 ring ? StreamRing::attach(Fd(::dup(ring->fd()))) : std::nullopt);
    BatchQueue read;
    service::StreamReader reader(std::move(theirs), read, std::move(ring));
    for (const SharedBatch& batch : queue.batches) {
      writer.write(batch);
      if (batch->horizon > 26s) reader.read();
    }
    writer.finish();
    const EventLoop::Handle reading = loop.on_readable(reader.fd(), [&] { reader.read(); });
    ASSERT_TRUE(loop.run_until([&] { return reader.ended(); }, 60s));
    EXPECT_TRUE(read.records() == queue.records());
  }
}

TEST(Stream, RefusesPlacesThatAreNotInItsRing) {
  constexpr Word kHead = raw(service::StreamMessage::kEventsInRing) | Word{24} << 32;
  for (const std::array<Word, 4> message : {std::array<Word, 4>{kHead, StreamRing::kWords - 2, 4, 1},
                                            {kHead, 0, UINT64_MAX, 1},
                                            {kHead, 0, 4, UINT64_MAX},
                                            {kHead, 0, 4, 1}}) {
    auto [ours, theirs] = service::make_stream();
    ASSERT_EQ(::write(ours.get(), message.data(), sizeof message), 32);
    Fanout nowhere;
    service::StreamReader reader(std::move(theirs), nowhere, StreamRing::create());
    EXPECT_THROW(reader.read(), ProtocolError);
  }
}

TEST(StreamRing, IsRefusedUnsealedAndSurvivesAnyClaimOfItsReader) {
  Fd unsealed{::memfd_create("ring", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  ASSERT_EQ(::ftruncate(unsealed.get(), StreamRing::kHeaderBytes + StreamRing::kWords * sizeof(Word)), 0);
  EXPECT_FALSE(StreamRing::attach(unsealed));

  StreamRing ring = StreamRing::create().value();
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    ring.release(random() >> random() % 64);
    const size_t words = 1 + random() % 400'000;
    const std::optional<uint64_t> position = ring.claim(words);
    ASSERT_TRUE(!position || ring.at(*position, words).size() == words);
  }
}

}  // namespace
}  // namespace hvtrace::test
