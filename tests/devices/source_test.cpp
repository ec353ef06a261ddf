// <hvtrace/source.h>, against a real recording.
#include <gmock/gmock.h>
#include <hvtrace/source.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "collector/collector.hpp"
#include "devices/recorder.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using OwnedSource = Owned<hvt_source, hvt_source_unregister>;

constexpr const char* kName = "test device";

hvt_source_desc described(void* context = nullptr) {
  return {.size = sizeof(hvt_source_desc), .name = kName, .context = context};
}

// Registering gives up its wait after a second, which a loaded machine can take.
OwnedSource join(const hvt_source_desc& desc) {
  OwnedSource source{hvt_source_register(&desc)};
  const hvt_event_desc probe{sizeof probe, "device", "joined"};
  EXPECT_TRUE(eventually([&] { return hvt_event_enabled(hvt_event_define(source.get(), &probe)) != 0; }));
  return source;
}

const hvt_event* define(hvt_source* source, const char* name, hvt_kind kind = HVT_KIND_INSTANT,
                        const std::vector<hvt_field>& fields = {}) {
  const hvt_event_desc desc{sizeof desc, "device", name, kind, fields.data(), fields.size()};
  return hvt_event_define(source, &desc);
}

uint64_t now() { return static_cast<uint64_t>(hvt_now()); }

// The callbacks that have run, with repeats of one left out.
class Calls {
 public:
  template <char Letter>
  static void note(hvt_source* /*source*/, void* context) {
    auto& self = *static_cast<Calls*>(context);
    const std::lock_guard lock(self.mutex_);
    if (!self.letters_.ends_with(Letter)) self.letters_ += Letter;
  }
  hvt_source_desc desc() {
    hvt_source_desc desc = described(this);
    desc.enable = note<'E'>;
    desc.describe = note<'S'>;
    desc.filter_changed = note<'C'>;
    desc.flush = note<'F'>;
    desc.disable = note<'D'>;
    return desc;
  }
  std::string letters() {
    const std::lock_guard lock(mutex_);
    return letters_;
  }

 private:
  std::mutex mutex_;
  std::string letters_;
};

TEST(Source, InvalidDescriptionsAreRefused) {
  Recorder recorder;
  EXPECT_EQ(hvt_source_register(nullptr), nullptr);
  for (const auto spoil : std::initializer_list<void (*)(hvt_source_desc&)>{
           [](hvt_source_desc& desc) { desc.size = 0; }, [](hvt_source_desc& desc) { desc.name = nullptr; },
           [](hvt_source_desc& desc) { desc.clock_bits = 7; },
           [](hvt_source_desc& desc) { desc.clock_bits = 65; },
           [](hvt_source_desc& desc) { desc.rate_ticks = UINT64_MAX; },
           [](hvt_source_desc& desc) { desc.max_drift_ppm = 1'000'000; }}) {
    hvt_source_desc desc = described();
    desc.clock = HVT_CLOCK_OWN_CONTINUOUS;
    spoil(desc);
    EXPECT_EQ(hvt_source_register(&desc), nullptr);
  }
  const OwnedSource source = join(described());
  const hvt_event_desc marker{sizeof marker, "hvtrace", "lost"};
  EXPECT_EQ(hvt_event_define(source.get(), &marker), nullptr);
  EXPECT_EQ(define(source.get(), ""), nullptr);
  EXPECT_EQ(define(source.get(), "valueless", HVT_KIND_COUNTER), nullptr);
  EXPECT_EQ(define(source.get(), "wide", HVT_KIND_INSTANT, {64, {"field", HVT_TYPE_INT}}), nullptr);
  EXPECT_NE(define(source.get(), "wide", HVT_KIND_SPAN, {63, {"field", HVT_TYPE_INT}}), nullptr);
  EXPECT_EQ(define(source.get(), "same"), define(source.get(), "same"));
  hvt_write(nullptr, nullptr, now(), nullptr, 0);
  hvt_write(nullptr, define(source.get(), "laneless"), now(), nullptr, 0);
  EXPECT_EQ(recorder.stop().status("host/test device").ledger.lost, 1U);
}

TEST(Source, StructsOfOlderAndNewerReleasesWork) {
  Recorder recorder;
  Calls unseen;
  hvt_source_desc older = unseen.desc();
  older.size = offsetof(hvt_source_desc, enable);
  join(older);
  EXPECT_EQ(unseen.letters(), "");

  Calls seen;
  struct {
    hvt_source_desc desc;
    uint64_t added = UINT64_MAX;
  } newer{seen.desc()};
  newer.desc.size = sizeof newer;
  join(newer.desc);
  EXPECT_EQ(seen.letters(), "ESFD");
}

TEST(Source, EveryKindAndTypeArrives) {
  Recorder recorder({"-e", "default", "-e", "!device:unwanted"});
  const OwnedSource source = join(described());
  hvt_lane* lane = hvt_lane_open(source.get(), "engine");
  const uint64_t start = now();
  const std::string long_text(5000, 'x');
  const std::array values{hvt_int(-5),          hvt_float(0.5),   hvt_uint(1),  hvt_string(long_text.c_str()),
                          hvt_bytes("a\0b", 3), hvt_uint(0xfff0), hvt_uint(77), hvt_uint(start - 10)};
  const hvt_event* job = define(source.get(), "job", HVT_KIND_SPAN,
                                {{"int", HVT_TYPE_INT},
                                 {"float", HVT_TYPE_FLOAT},
                                 {"bool", HVT_TYPE_BOOL},
                                 {"text", HVT_TYPE_STRING},
                                 {"bytes", HVT_TYPE_BYTES},
                                 {"at", HVT_TYPE_ADDRESS},
                                 {"flow", HVT_TYPE_FLOW},
                                 {"queued", HVT_TYPE_TIME}});
  hvt_write_span(lane, job, start, start + 20, values.data(), 0);
  hvt_write(lane, define(source.get(), "busy", HVT_KIND_BEGIN), start + 1, nullptr, 0);
  hvt_write(lane, define(source.get(), "depth", HVT_KIND_COUNTER, {{"value", HVT_TYPE_INT}}), start + 2,
            values.data(), 0);
  hvt_write(lane, define(source.get(), "unwanted"), start + 3, nullptr, 0);
  hvt_write(lane, define(source.get(), "busy", HVT_KIND_END), start + 4, nullptr, 0);
  hvt_lane_lost(lane, 7);

  const Trace trace = recorder.stop();
  const std::vector<Record> records = records_of(trace, kName, "device:*");
  std::vector<EventKind> kinds;
  kinds.reserve(records.size());
  for (const Record& record : records) kinds.push_back(record.kind);
  ASSERT_THAT(kinds, ElementsAre(EventKind::kSpan, EventKind::kBegin, EventKind::kCounter, EventKind::kEnd));
  const Record& span = records.front();
  EXPECT_EQ(span.time.count(), start);
  EXPECT_EQ(span.duration, 20ns);
  EXPECT_EQ(span.flow, 77U);
  EXPECT_EQ(span.numbers, (std::map<std::string, int64_t>{{"int", -5},
                                                          {"float", std::bit_cast<int64_t>(0.5)},
                                                          {"bool", 1},
                                                          {"at", 0xfff0},
                                                          {"queued", start - 10}}));
  EXPECT_EQ(span.texts, (std::map<std::string, std::string>{{"text", long_text.substr(0, 4000)},
                                                            {"bytes", std::string("a\0b", 3)}}));
  EXPECT_EQ(trace.catalog.lane(span.lane).spec.name, "engine");
  EXPECT_EQ(trace.status("host/test device").ledger.produced, 4U + 7U);
}

TEST(Source, AChangeOfFilterIsAnnounced) {
  EventLoop loop;
  Collector collector(loop, [](const wire::Report&) {});
  collector.start({.patterns = {"device:old"}, .kernel = false});
  ::setenv("HVTRACE_SOCKET", collector.socket_path().c_str(), 1);
  Calls calls;
  hvt_source_desc desc = calls.desc();
  // The collector flushes first if it has yet to hear the registration.
  desc.flush = nullptr;
  const OwnedSource source{hvt_source_register(&desc)};
  const auto run_until = [&](const char* letters) {
    return eventually([&] { return loop.run_until([&] { return calls.letters() == letters; }, 10ms); });
  };
  ASSERT_TRUE(run_until("ES"));
  const hvt_event* old_event = define(source.get(), "old");
  const hvt_event* new_event = define(source.get(), "new");
  EXPECT_TRUE(hvt_event_enabled(old_event) && !hvt_event_enabled(new_event));
  collector.start({.patterns = {"device:new"}, .kernel = false});
  ASSERT_TRUE(run_until("ESC"));
  EXPECT_TRUE(!hvt_event_enabled(old_event) && hvt_event_enabled(new_event));
}

TEST(Source, ManyLanesAreWrittenAtOnce) {
  Recorder recorder({"--buffer", "64KiB", "--max-delay", "60s"});
  const OwnedSource source = join(described());
  std::vector<std::jthread> writers(4);
  for (std::jthread& writer : writers) {
    writer = std::jthread([&] {
      for (int lanes = 0; lanes < 50; ++lanes) {
        hvt_lane* lane = hvt_lane_open(source.get(), "queue");
        const hvt_event* event = define(source.get(), "tick");
        for (int i = 0; i < 100; ++i) hvt_write(lane, event, now(), nullptr, 0);
      }
    });
  }
  writers.clear();
  std::map<LaneId, int> counts;
  for (const Record& record : records_of(recorder.stop(), kName, "device:tick")) ++counts[record.lane];
  EXPECT_EQ(counts.size(), 200U);
  EXPECT_THAT(counts, testing::Each(testing::Pair(testing::_, 100)));
}

TEST(Source, NoCallbackRunsAfterUnregister) {
  Recorder recorder;
  struct Guard {
    std::atomic<int> flushes = 0;
    std::atomic<bool> gone = false;
    std::atomic<bool> called_after = false;
  };
  std::array<Guard, 8> guards;
  std::vector<std::jthread> threads;
  threads.reserve(guards.size());
  for (Guard& guard : guards) {
    threads.emplace_back([&guard] {
      hvt_source_desc desc = described(&guard);
      desc.flush = desc.disable = [](hvt_source*, void* context) {
        auto& own = *static_cast<Guard*>(context);
        ++own.flushes;
        std::this_thread::sleep_for(60ms);
        if (own.gone) own.called_after = true;
      };
      OwnedSource source = join(desc);
      // So that it is likely to be inside one.
      eventually([&] { return guard.flushes > 0; });
      source.reset();
      guard.gone = true;
    });
  }
  threads.clear();
  std::this_thread::sleep_for(300ms);
  for (const Guard& guard : guards) {
    EXPECT_GE(guard.flushes, 3);
    EXPECT_FALSE(guard.called_after);
  }
  EXPECT_EQ(recorder.stop().status("host/test device").ending, Ending::kUnregistered);
}

TEST(Source, ACallbackMayWriteAndUnregisterItsOwnSource) {
  Recorder recorder({"--live"});
  static Calls calls;
  hvt_source_desc desc = calls.desc();
  desc.describe = [](hvt_source* source, void*) {
    hvt_write(hvt_lane_open(source, "state"), define(source, "present"), now(), nullptr, 0);
    hvt_source_unregister(source);
  };
  ASSERT_NE(hvt_source_register(&desc), nullptr);
  EXPECT_TRUE(recorder.shows("device:present"));
  EXPECT_EQ(recorder.stop().status("host/test device").ending, Ending::kUnregistered);
  EXPECT_EQ(calls.letters(), "E");
}

TEST(Source, ItOutlivesOneRecordingAndJoinsTheNext) {
  const TempFolder folder;
  const std::string link = folder / "collector";
  Calls calls;
  Recorder first;
  Recorder second;
  // Both are up from the start, so that the source never goes looking for somebody else's.
  ASSERT_EQ(::symlink(first.socket().c_str(), link.c_str()), 0);
  ::setenv("HVTRACE_SOCKET", link.c_str(), 1);
  const OwnedSource source = join(calls.desc());
  hvt_lane* lane = hvt_lane_open(source.get(), "engine");
  ::unlink(link.c_str());
  ASSERT_EQ(::symlink(second.socket().c_str(), link.c_str()), 0);

  hvt_write(lane, define(source.get(), "first"), now(), nullptr, 0);
  EXPECT_EQ(records_of(first.stop(), kName, "device:*").size(), 1U);
  ASSERT_TRUE(eventually([&] { return calls.letters().starts_with("ESFDES"); })) << calls.letters();
  hvt_write(lane, define(source.get(), "second"), now(), nullptr, 0);
  const std::vector<Record> later = records_of(second.stop(), kName, "device:*");
  ASSERT_EQ(later.size(), 1U);
  EXPECT_EQ(later[0].name, "device:second");
}

TEST(Source, AWatermarkKeepsOldRecordsInOrderAndDeferredOnesAreNotLate) {
  Recorder recorder({"--max-delay", "60s"});
  struct State {
    std::atomic<int64_t> hold = 0;
    std::atomic<int> flushes = 0;
  } state;
  hvt_source_desc desc = described(&state);
  desc.flush = [](hvt_source* source, void* context) {
    auto& own = *static_cast<State*>(context);
    if (const int64_t hold = own.hold) hvt_source_watermark(source, static_cast<uint64_t>(hold));
    ++own.flushes;
  };
  const auto let_rounds_pass = [&] {
    const int goal = state.flushes + 4;
    ASSERT_TRUE(eventually([&] { return state.flushes >= goal; }));
  };
  const OwnedSource source = join(desc);
  state.hold = hvt_now();
  // After any flush that missed the hold.
  const uint64_t old = now();
  let_rounds_pass();
  hvt_write(hvt_lane_open(source.get(), "a"), define(source.get(), "held"), old, nullptr, 0);
  state.hold = 0;
  let_rounds_pass();
  hvt_write(hvt_lane_open(source.get(), "b"), define(source.get(), "deferred"), old + 1, nullptr,
            HVT_DEFERRED);
  hvt_write(hvt_lane_open(source.get(), "c"), define(source.get(), "late"), old + 2, nullptr, 0);

  const Trace trace = recorder.stop();
  const std::vector<Record> records = records_of(trace, kName, "device:*");
  ASSERT_EQ(records.size(), 3U);
  EXPECT_EQ(records[0].route, Route::kOrdered);
  EXPECT_EQ(records[1].route, Route::kDeferred);
  EXPECT_EQ(records[1].time.count(), old + 1);
  EXPECT_EQ(records[2].route, Route::kLate);
  EXPECT_EQ(trace.status("host/test device").ledger.late, 1U);
}

// 19.2 MHz in 26 bits, which wraps every 3.5 s. It runs 200 ppm fast, and starts 0.3 s before a wrap.
class Counter {
 public:
  void restart() { origin_ = hvt_now(); }
  uint64_t read() const {
    return static_cast<uint64_t>(Int128{hvt_now() - origin_ - 300'000'000} * 19'203'840 / 1'000'000'000) %
           (1 << 26);
  }

 private:
  std::atomic<int64_t> origin_ = hvt_now();
};

TEST(Source, AnOwnClockIsConvertedAcrossAWrapAndAReset) {
  for (const bool by_callback : {true, false}) {
    Recorder recorder({"--max-delay", "60s"});
    struct Device {
      Counter counter;
      std::mutex mutex;  // So that no sample straddles the reset.
    } device;
    hvt_source_desc desc = described(&device);
    desc.clock = HVT_CLOCK_OWN_CONTINUOUS;
    desc.clock_bits = 26;
    desc.rate_ticks = 96'000'000;
    desc.rate_seconds = 5;
    static constexpr auto kSample = [](hvt_source* source, void* context) {
      auto& own = *static_cast<Device*>(context);
      const std::lock_guard lock(own.mutex);
      const int64_t before = hvt_now();
      const uint64_t ticks = own.counter.read();
      hvt_source_clock_sample(source, before, ticks, hvt_now());
    };
    if (by_callback) {
      desc.read_clock = [](hvt_source*, void* context, uint64_t* ticks) {
        auto& own = *static_cast<Device*>(context);
        const std::lock_guard lock(own.mutex);
        *ticks = own.counter.read();
        return 1;
      };
    } else {
      desc.enable = desc.flush = kSample;
    }
    const OwnedSource source = join(desc);
    hvt_lane* lane = hvt_lane_open(source.get(), "core");
    std::vector<Between> truth;
    for (int i = 0; i < 100; ++i) {
      std::this_thread::sleep_for(10ms);
      if (i == 50) {
        const std::lock_guard lock(device.mutex);
        device.counter.restart();
        hvt_source_reset(source.get());
      }
      const Nanos before = continuous_now();
      hvt_write(lane, define(source.get(), "tick"), device.counter.read(), nullptr, 0);
      truth.push_back({before, continuous_now()});
    }
    const Trace trace = recorder.stop();
    const std::vector<Record> records = records_of(trace, kName, "device:tick");
    ASSERT_EQ(records.size(), truth.size());
    for (size_t i = 0; i < records.size(); ++i) EXPECT_TRUE(is_within_bound(records[i], truth[i])) << i;
    EXPECT_EQ(trace.status("host/test device").clock_breaks, 1U);
    EXPECT_LT(trace.status("host/test device").median_error, 5ms);
  }
}

TEST(Source, TheMachinesAbsoluteClockNeedsNoSamples) {
  Recorder recorder;
  hvt_source_desc desc = described();
  desc.clock = HVT_CLOCK_MACHINE_ABSOLUTE;
  const OwnedSource source = join(desc);
  const Nanos before = continuous_now();
  hvt_write(hvt_lane_open(source.get(), "a"), define(source.get(), "tick"), raw(as_ticks(absolute_now())),
            nullptr, 0);
  const Between truth{before, continuous_now()};
  const std::vector<Record> records = records_of(recorder.stop(), kName, "device:tick");
  ASSERT_EQ(records.size(), 1U);
  EXPECT_TRUE(is_within_bound(records[0], truth));
  EXPECT_LT(records[0].error, 1ms);
}

// It is compiled as strict C99, straight from docs/write-a-source.md.
TEST(Source, TheManualsExampleRecordsItsJobs) {
  const TempFolder folder;
  const Finished finished =
      run_hvtrace({"record", "--no-kernel", "-o", folder / "t.hvt", "--", built("tests/example-source")});
  ASSERT_EQ(finished.status, 0) << finished.errors;
  const Trace trace(folder / "t.hvt");
  const std::vector<Record> submits = trace.find("npu:submit");
  const std::vector<Record> jobs = trace.find("npu:job");
  ASSERT_EQ(jobs.size(), 100U);
  ASSERT_EQ(submits.size(), 100U);
  for (size_t i = 0; i < jobs.size(); ++i) {
    EXPECT_EQ(jobs[i].flow, submits[i].flow);
    EXPECT_GE(jobs[i].time + jobs[i].error, submits[i].time);
    EXPECT_GE(jobs[i].duration + 2 * jobs[i].error, 1ms);
  }
  EXPECT_EQ(trace.status("host/example NPU").clock_method, "measured");
}

}  // namespace
}  // namespace hvtrace::test
