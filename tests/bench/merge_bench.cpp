// The merge engine beside babeltrace2's muxer: the same records, to a sink that only counts them.
#include <random>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "bench/measure.hpp"
#include "engine/engine.hpp"
#include "engine/heap.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kRecords = 4'000'000;
// As often as a busy session merges.
constexpr Nanos kRound = 10ms;
constexpr Nanos kStart = 1000s;
constexpr uint64_t kCounterTicksPerNano = 3;

enum class Clock : uint8_t { kHost, kCounter };

struct Sample {
  size_t lane;
  Nanos time;
  std::array<Word, 2> fields;
};

// Ten million records a second, each on a random lane. The first field numbers them.
void generate(size_t lanes, const std::function<void(const Sample&)>& take) {
  std::mt19937_64 random(1);
  Nanos time = kStart;
  for (Word i = 0; i < kRecords; ++i) {
    time += Nanos{10 + random() % 181};
    take({random() % lanes, time, {i, random() >> 48}});
  }
}

// One packet a stream, and nothing in an event but its time and its fields.
void write_ctf(const TempFolder& folder, size_t lanes) {
  std::vector<std::vector<Word>> streams(lanes);
  generate(lanes, [&](const Sample& sample) {
    std::vector<Word>& words = streams[sample.lane];
    words.insert(words.end(), {raw(as_ticks(sample.time)), sample.fields[0], sample.fields[1]});
  });
  for (size_t lane = 0; lane < lanes; ++lane) {
    write_file(folder / ("lane" + std::to_string(lane)),
               {reinterpret_cast<const char*>(streams[lane].data()), streams[lane].size() * sizeof(Word)});
  }
  write_file(folder / "metadata", R"(/* CTF 1.8 */
typealias integer { size = 64; align = 8; signed = false; } := u64;
trace { major = 1; minor = 8; byte_order = le; };
clock { name = host; freq = 1000000000; };
typealias integer { size = 64; align = 8; signed = false; map = clock.host.value; } := time;
stream { event.header := struct { time timestamp; }; };
event { name = "bench:event"; fields := struct { u64 number; u64 size; }; };
)");
}

double measure_babeltrace() {
  const TempFolder ctf;
  const TempFolder work;
  write_ctf(ctf, 16);
  cost_of({"babeltrace2", ctf.path(), "-c", "sink.utils.counter", "-p", "step=+0"}, work / "counts");
  const std::string counts = read_file(work / "counts").value_or("");
  require(counts.find(" " + std::to_string(kRecords) + " Event messages") != std::string::npos,
          "babeltrace2 did not count every event: " + counts);
  std::vector<double> rates(3);
  for (double& rate : rates)
    rate = millions_a_second(kRecords, cost_of({"babeltrace2", ctf.path(), "-o", "dummy"}).cpu);
  return median(rates);
}

struct NullSink final : Consumer {
  void consume(std::span<const Event> events) override {
    if (checks) {
      for (Word expected = records; const Event& event : events)
        out_of_order += event.payload[0] != expected++ ? 1U : 0U;
    }
    records += events.size();
  }
  void consume_side(std::span<const Event> /*events*/) override {}

  bool checks = false;
  uint64_t records = 0;
  uint64_t out_of_order = 0;
};

// The chunks that a collector would deliver, by round and then by lane.
class Rounds {
 public:
  Rounds(size_t lanes, Clock clock) : lanes_(lanes), clock_(clock) {
    generate(lanes, [&](const Sample& sample) {
      rounds_.resize(static_cast<size_t>((sample.time - kStart) / kRound) + 1, Round(0));
      rounds_.back().resize(lanes);
      std::vector<Chunk>& chunks = rounds_.back()[sample.lane];
      if (chunks.empty() || chunks.back().words.size() >= kChunkWords) chunks.emplace_back();
      chunks.back().append(reading_at(sample.time), {.tid = Tid{static_cast<int32_t>(100 + sample.lane)}},
                           std::array<Value, 2>{sample.fields[0], sample.fields[1]});
    });
  }

  // Each chunk is copied on its way in, as it would be out of a ring.
  void merge(Sink& sink) const {
    MergeEngine engine({}, sink, {kStart});
    ClockSpec spec;
    if (clock_ == Clock::kCounter) spec = {ClockOwner::kSource, true, {kCounterTicksPerNano * 1'000'000'000}};
    const ClockId clock = clock_ == Clock::kHost ? kHostClock : engine.add_clock(spec, kHostClock);
    const SourceId source = engine.add_source(
        {.machine = engine.add_machine("host"), .name = "app", .clock = spec}, clock, kStart);
    engine.add_schema(source, {}, {"bench", "event", EventKind::kInstant, {{"number"}, {"size"}}});
    std::vector<LaneId> lanes(lanes_);
    for (LaneId& lane : lanes) lane = engine.add_lane(source, {});

    Nanos now = kStart;
    const auto sample_clock = [&] {
      engine.add_samples(clock, std::array{ClockSample{now - 20ns, reading_at(now), now + 20ns}});
    };
    sample_clock();
    for (const Round& round : rounds_) {
      now += kRound;
      for (size_t lane = 0; lane < lanes_; ++lane) {
        for (const Chunk& chunk : round[lane]) engine.submit(lanes[lane], chunk, now);
      }
      sample_clock();
      engine.set_watermark(source, {clock, reading_at(now)});
      engine.advance({now});
    }
    engine.finish({now});
  }

 private:
  using Round = std::vector<std::vector<Chunk>>;

  Ticks reading_at(Nanos time) const {
    return Ticks{raw(as_ticks(time)) * (clock_ == Clock::kHost ? 1 : kCounterTicksPerNano)};
  }

  size_t lanes_;
  Clock clock_;
  std::vector<Round> rounds_;
};

void merge(benchmark::State& state, Clock clock) {
  measure(state, [&] {
    // With 16 lanes, whatever hvtrace has.
    static const double peer = measure_babeltrace();
    keep_freed_memory();
    const Rounds rounds(static_cast<size_t>(state.range(0)), clock);
    std::vector<double> rates;
    for (int run = 0; run <= 9; ++run) {
      NullSink sink;
      sink.checks = run == 0;
      const Nanos start = read_clock(CLOCK_THREAD_CPUTIME_ID);
      rounds.merge(sink);
      const Nanos took = read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
      require(sink.records == kRecords && sink.out_of_order == 0, "the engine lost or misplaced records");
      if (!sink.checks) rates.push_back(millions_a_second(kRecords, took));
    }
    state.counters["hvtrace"] = median(rates);
    state.counters["peer"] = peer;
  });
}

BENCHMARK_CAPTURE(merge, , Clock::kHost)
    ->Name("merge")
    ->ArgName("lanes")
    ->Arg(16)
    ->Arg(1024)
    ->Apply(repeated<1>);
BENCHMARK_CAPTURE(merge, , Clock::kCounter)
    ->Name("merge_converting")
    ->ArgName("lanes")
    ->Arg(16)
    ->Arg(1024)
    ->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
