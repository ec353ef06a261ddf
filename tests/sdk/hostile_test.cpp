// The collector against a source that breaks the rules. The test plays that source, on a socket of its own.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <random>

#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "ring/ring_writer.hpp"
#include "sdk/rig.hpp"
#include "sources/programs/arena_reader.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t kRingBytes = size_t{1} << 20;
constexpr uint32_t kRingRecords = kRingBytes / (kHeaderWords * sizeof(Word));

class Hostile : public testing::Test {
 protected:
  void SetUp() override {
    rig.on_report = [this](wire::Report& report) {
      if (auto* warning = std::get_if<wire::Warning>(&report)) warnings += warning->text;
      auto* records = std::get_if<wire::Records>(&report);
      if (records == nullptr || !swallowing) return;
      swallowed += records->chunk.count;
      records->chunk = {};
    };
    rig.start({"default"}, kRingBytes);
    connect();
  }
  void connect() {
    arena = Arena::create(kRingBytes).value();
    socket = connect_unix(rig.socket_path(), SOCK_SEQPACKET);
    ASSERT_TRUE(rig.run_until(
        [this, heard = false]() mutable { return heard = heard || !receive_packet(socket).bytes.empty(); }));
  }
  bool send(const local::FromSource& message, int passed = -1) {
    return send_packet(socket, local::encode(message), passed);
  }
  static local::Register request() {
    return {.name = "hostile", .ring_bytes = kRingBytes, .trails = false, .serial = 1};
  }
  void join() {
    log(local::encode(local::LogEntry{local::SchemaEntry{{}, {"bad", "event"}}}));
    arena.header().lanes = 1;
    send(request(), arena.fd().get());
    rig.run_rounds(2);
  }
  void log(const std::string& bytes) {
    bytes.copy(arena.log() + arena.header().log_bytes, bytes.size());
    arena.header().log_bytes += static_cast<uint32_t>(bytes.size());
  }
  void write(size_t lane, uint32_t records, Tid tid = kNoTid) {
    RingWriter writer(arena.control(lane), arena.ring(lane));
    const Ticks now = as_ticks(continuous_now());
    for (uint32_t i = 0; i < records; ++i) writer.write(now, {.tid = tid}, {}, nullptr);
  }
  void fill(uint32_t lanes) {
    arena.header().lanes = lanes;
    write(0, kRingRecords);
    for (size_t lane = 1; lane < lanes; ++lane) {
      std::ranges::copy(arena.ring(0), arena.ring(lane).begin());
      arena.control(lane).published = arena.control(0).published.load();
    }
  }
  void expect_expulsion(const std::string& reason) {
    EXPECT_TRUE(rig.run_until([this] { return receive_packet(socket).status == Packet::Status::kClosed; }));
    EXPECT_THAT(warnings, HasSubstr(reason));
    EXPECT_THAT(rig.expulsions, testing::Each(HasSubstr(reason)));
  }

  TempFolder folder;
  Rig rig{folder / "s.sock"};
  Arena arena = Arena::create(kRingBytes).value();
  Fd socket;
  std::string warnings;
  bool swallowing = false;  // Records are counted here, and the engine gets none.
  uint64_t swallowed = 0;
};

TEST_F(Hostile, GarbageWithNoRecordBoundaryGetsItExpelledAndWhatCameBeforeIsKept) {
  join();
  write(0, 5);
  arena.control(0).published = RingPosition{1000, 500};
  expect_expulsion("garbage with no record boundary");
  const Trace trace = rig.stop();
  EXPECT_EQ(trace.find("bad:event").size(), 5U);
  EXPECT_EQ(trace.status("host/hostile").ending, Ending::kExpelled);
}

TEST_F(Hostile, ARingPositionThatGoesBack) {
  join();
  write(0, 5);
  ASSERT_TRUE(rig.await("bad:event"));
  arena.control(0).published = RingPosition{};
  expect_expulsion("position is impossible");
}

TEST_F(Hostile, TooManyLanes) {
  join();
  arena.header().lanes = UINT32_MAX;
  expect_expulsion("too many lanes");
}

TEST_F(Hostile, ALogOfHoles) {
  join();
  arena.header().log_bytes = kMaxLogBytes;
  expect_expulsion("log holds garbage");
}

TEST_F(Hostile, DefinitionsThatAreSmallInTheLogAndLargeInMemory) {
  join();
  const std::string entry =
      local::encode(local::LogEntry{local::SchemaEntry{{}, {"a", "b", {}, std::vector<Field>(64)}}});
  for (int i = 0; i < 4000; ++i) log(entry);
  expect_expulsion("more than 16 MiB");
}

TEST_F(Hostile, RingsLargerThanAskedFor) {
  local::Register greedy = request();
  greedy.ring_bytes = kMaxRingBytes;
  send(greedy, Arena::create(kMaxRingBytes)->fd().get());
  expect_expulsion("not of the size asked for");
}

TEST_F(Hostile, MemoryThatCanShrink) {
  const Fd unsealed{::memfd_create("test", MFD_CLOEXEC)};
  ASSERT_EQ(::ftruncate(unsealed.get(), ::lseek(arena.fd().get(), 0, SEEK_END)), 0);
  send(request(), unsealed.get());
  expect_expulsion("not sealed");
  const Trace trace = rig.stop();
  EXPECT_EQ(trace.status("host/turned away: bad registration").ending, Ending::kExpelled);
  EXPECT_THAT(rig.expulsions, testing::ElementsAre(HasSubstr("not sealed")));
}

TEST_F(Hostile, AProgramPastTheLimitIsMarkedAndGetsInOnceThereIsRoom) {
  rig.collector().limit_programs(1);
  join();
  App late({"steady"}, {"HVTRACE_SOCKET=" + rig.socket_path()});
  ASSERT_TRUE(rig.run_until([this] { return !rig.expulsions.empty(); }));
  EXPECT_THAT(rig.expulsions.front(),
              HasSubstr("process " + std::to_string(raw(late.process().pid())) + " was turned away"));
  socket.reset();
  ASSERT_TRUE(rig.await("app:a"));
  EXPECT_EQ(late.finish(rig), 0);
  EXPECT_EQ(rig.stop().status("host/turned away: too many programs").ending, Ending::kExpelled);
}

TEST_F(Hostile, RecordsThatWereExpectedAndNeverWrittenAreLostWhenItDies) {
  join();
  arena.control(0).expected = 10;
  write(0, 5);
  arena.control(0).dropped = 2;
  ASSERT_TRUE(rig.await("bad:event"));
  socket.reset();
  EXPECT_EQ(rig.stop().status("host/hostile").ledger, (Ledger{.produced = 10, .written = 5, .lost = 5}));
}

TEST_F(Hostile, MemoryThatIsPunchedOut) {
  join();
  write(0, 5);
  ASSERT_TRUE(rig.await("bad:event"));
  ASSERT_EQ(::fallocate(arena.fd().get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                        ::lseek(arena.fd().get(), 0, SEEK_END)),
            0);
  expect_expulsion("impossible");
}

TEST_F(Hostile, JoiningOneRecordingAgainAndAgain) {
  join();
  send(local::Goodbye{});
  send(request(), arena.fd().get());
  expect_expulsion("registered twice");
}

TEST_F(Hostile, APacketOfNoise) {
  join();
  send_packet(socket, "\xff\xff\xff");
  expect_expulsion("malformed message");
}

TEST_F(Hostile, AFloodOfMessagesIsReadOnlySoFast) {
  join();
  const Nanos start = absolute_now();
  int64_t sent = 0;
  ASSERT_TRUE(rig.run_until([&] {
    while (sent < 2000 && send(local::NewThread{})) ++sent;
    return sent == 2000;
  }));
  // 512 in each 100 ms, and a few hundred wait in the socket.
  EXPECT_GE(absolute_now() - start, 100ms);
  EXPECT_THAT(rig.expulsions, IsEmpty());
}

TEST_F(Hostile, AFloodOfRecordsIsTakenInTurnsAndNoneIsLostWhenItDies) {
  join();
  swallowing = true;
  fill(40);
  rig.collector().flush(0);
  EXPECT_EQ(swallowed * kHeaderWords * sizeof(Word), ArenaReader::kTurnBytes);
  socket.reset();
  const Trace trace = rig.stop();
  EXPECT_EQ(swallowed, 40U * kRingRecords);
  EXPECT_EQ(trace.status("host/hostile").ending, Ending::kDied);
}

TEST_F(Hostile, WhatIsLeftOfAFloodAtTheEndIsCounted) {
  join();
  swallowing = true;
  fill(40);
  rig.collector().abort();
  EXPECT_EQ(swallowed, 16U * kRingRecords);
  EXPECT_EQ(rig.stop().status("host/hostile").ledger.lost, 24U * kRingRecords);
}

TEST_F(Hostile, ReadingItsHolesCostsNoMemory) {
  join();
  swallowing = true;
  arena.header().lanes = 200;
  for (size_t lane = 0; lane < 200; ++lane) {
    arena.ring(lane)[1] = RecordHeader{.words = kMaxRecordWords}.pack();
    arena.control(lane).published = RingPosition{kMaxRecordWords, 1};
  }
  const int64_t kibibytes = status_field(Pid{::getpid()}, "RssShmem");
  ASSERT_TRUE(rig.run_until([this] { return swallowed == 200; }));
  EXPECT_LE(status_field(Pid{::getpid()}, "RssShmem") - kibibytes, 1024);
}

TEST_F(Hostile, ItCannotNameOrSpeakForAnotherProcesssThread) {
  Background other({"sleep", "600"});
  join();
  for (const Tid tid : {Tid{raw(other.process().pid())}, Tid{::gettid()}}) {
    arena.control(0).thread_name[0] = Word{'x'};
    arena.control(0).tid = tid;
    write(0, 1, tid);
    ASSERT_TRUE(rig.await("bad:event"));
  }
  const Trace trace = rig.stop();
  EXPECT_EQ(trace.catalog.thread(kHostMachine, Tid{raw(other.process().pid())}), nullptr);
  EXPECT_EQ(trace.catalog.thread(kHostMachine, Tid{::gettid()})->name, "x");
  EXPECT_EQ(trace.records.at(0).tid, kNoTid);
  EXPECT_EQ(trace.records.at(1).tid, Tid{::gettid()});
}

TEST_F(Hostile, RewritingItsMemoryAtRandomSpoilsNoOtherSource) {
  App honest({"churn"}, {"HVTRACE_SOCKET=" + rig.socket_path()});
  std::mt19937_64 random(7);
  for (int life = 0; life < 30; ++life) {
    join();
    write(0, 1000);
    for (int i = 0; i < 20; ++i) arena.ring(0)[random() % 2000] ^= Word{1} << random() % 64;
    // The header and the first lane's control.
    reinterpret_cast<uint8_t*>(&arena.header())[random() % 256] = static_cast<uint8_t>(random());
    arena.log()[random() % 20] = static_cast<char>(random());
    rig.run_rounds(2);
    connect();
  }
  EXPECT_EQ(honest.finish(rig), 0);
  EXPECT_EQ(rig.stop().status("host/sdk-app").ledger, (Ledger{.produced = 5000, .written = 5000}));
  EXPECT_THAT(rig.expulsions, testing::Not(IsEmpty()));
}

}  // namespace
}  // namespace hvtrace::test
