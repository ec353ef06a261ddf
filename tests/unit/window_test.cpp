// The window that a session's machines share.
#include <gtest/gtest.h>

#include "record/markers.hpp"
#include "recorder/window_sink.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

class SessionWindow : public testing::Test {
 protected:
  static constexpr SchemaId kTick{raw(Marker::kDetach) + 1};

  void begin(size_t held_bytes) {
    window.hold(held_bytes);
    stream.define(TraceInfo{false, 1s, 1000s});
    stream.define(MachineInfo{kHostMachine, "host"});
    uint32_t id = 0;
    for (const Schema& marker : marker_schemas()) stream.define(SchemaInfo{SchemaId{id++}, marker});
    stream.define(SchemaInfo{kTick, {"app", "tick"}});
    stream.define(SourceInfo{{}, kHostMachine, "app"});
    stream.define(LaneInfo{});
  }
  void write(SchemaId schema, Nanos time, Route route, std::initializer_list<Value> values = {}) {
    EventBuffer buffer;
    buffer.push({time, 0ns, nullptr, {}, schema, kNoTid, 0, route}, values);
    route == Route::kOrdered ? stream.write(buffer.events()) : stream.write_side(buffer.events());
  }
  // Each in a round of its own, with its ledger.
  void tick(Nanos time, Route route = Route::kOrdered) {
    write(kTick, time, route);
    ++status.ledger.produced;
    ++status.ledger.written;
    status.ledger.late += route == Route::kLate ? 1 : 0;
    stream.define(status);
    stream.send();
  }
  std::vector<Nanos> times_of(const std::string& pattern) const {
    std::vector<Nanos> times;
    for (const Record& record : trace.find(pattern)) times.push_back(record.time);
    return times;
  }

  Trace trace;
  WindowSink window{trace};
  BatchBuilder stream{window};
  SourceStatus status;
};

TEST_F(SessionWindow, CountsWhatIsOutsideAndKeepsMarkersAtItsEdges) {
  begin(SIZE_MAX);
  tick(100ms, Route::kDeferred);
  write(SchemaId{raw(Marker::kAttach)}, 1s, Route::kOrdered);
  write(SchemaId{raw(Marker::kStalled)}, 2s, Route::kOrdered, {"slow"});
  for (const Nanos time : {2s, 5s}) tick(time);
  EXPECT_TRUE(trace.records.empty());
  window.open(5s);
  tick(4s, Route::kLate);
  window.close(7s);
  window.close(9s);
  for (const Nanos time : {7s, 8s}) tick(time);
  write(SchemaId{raw(Marker::kDetach)}, 9s, Route::kOrdered, {"gone"});
  stream.finish();

  EXPECT_EQ(times_of("app:tick"), (std::vector<Nanos>{100ms, 5s, 7s}));
  EXPECT_EQ(times_of("hvtrace:*"), (std::vector<Nanos>{5s, 7s}));
  EXPECT_EQ(trace.status("host/app").ledger, (Ledger{.produced = 6, .written = 3, .evicted = 3}));
  EXPECT_EQ(trace.inconsistencies(), "");
  EXPECT_EQ(trace.catalog.trace().start, 5s);
  EXPECT_EQ(trace.catalog.trace().wall_clock_at_start, 1004s);
}

TEST_F(SessionWindow, OpensLaterIfTheWaitOutlastsItsMemory) {
  begin(size_t{64} << 10);
  for (int i = 0; i < 1000; ++i) tick(2s + 1ms * i);
  const Nanos since = window.held_since();
  ASSERT_GT(since, 2s);
  window.open(-kNever);
  stream.finish();

  const std::vector<Nanos> times = times_of("app:tick");
  ASSERT_FALSE(times.empty());
  EXPECT_EQ(times.front(), since - 1ns + 1ms);
  EXPECT_EQ(times.size(), (2999ms - times.front()) / 1ms + 1);
  EXPECT_EQ(trace.status("host/app").ledger.evicted, 1000 - times.size());
  EXPECT_EQ(trace.inconsistencies(), "");
  EXPECT_EQ(trace.catalog.trace().start, since);
}

}  // namespace
}  // namespace hvtrace::test
