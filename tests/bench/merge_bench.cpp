// Merging: the engine alone, from chunks in memory to a sink that only counts; and the command, from files to
// a file, beside babeltrace2 on the same events.
#include <filesystem>
#include <random>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "bench/measure.hpp"
#include "engine/engine.hpp"
#include "engine/heap.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "record/markers.hpp"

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

// In millions of records for each second of processor time.
double merging_rate(const Rounds& rounds, bool check_order) {
  NullSink sink;
  sink.checks = check_order;
  const Nanos start = read_clock(CLOCK_THREAD_CPUTIME_ID);
  rounds.merge(sink);
  const Nanos took = read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
  require(sink.records == kRecords && sink.out_of_order == 0, "the engine lost or misplaced records");
  return millions_a_second(kRecords, took);
}

// How many times as long lanes take on a measured clock as on the host's. The two take turns.
void merge_converting(benchmark::State& state) {
  measure(state, [&] {
    keep_freed_memory();
    const auto lanes = static_cast<size_t>(state.range(0));
    const Rounds on_host(lanes, Clock::kHost);
    const Rounds on_counter(lanes, Clock::kCounter);
    merging_rate(on_host, true);
    merging_rate(on_counter, true);
    std::vector<double> host_rates;
    std::vector<double> counter_rates;
    for (int run = 0; run < 15; ++run) {
      host_rates.push_back(merging_rate(on_host, false));
      counter_rates.push_back(merging_rate(on_counter, false));
    }
    state.counters["hvtrace"] = median(host_rates) / median(counter_rates);
    state.counters["host_clock_millions_a_second"] = median(host_rates);
    state.counters["measured_clock_millions_a_second"] = median(counter_rates);
  });
}
BENCHMARK(merge_converting)->ArgName("lanes")->Arg(16)->Arg(1024)->Apply(repeated<1>);

// One packet, and nothing in an event but its time and its fields.
void write_ctf(const std::string& folder, const std::vector<Sample>& samples) {
  std::vector<Word> words;
  for (const Sample& sample : samples) {
    words.insert(words.end(), {raw(as_ticks(sample.time)), sample.fields[0], sample.fields[1]});
  }
  std::filesystem::create_directory(folder);
  write_file(folder + "/stream", {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)});
  write_file(folder + "/metadata", R"(/* CTF 1.8 */
typealias integer { size = 64; align = 8; signed = false; } := u64;
trace { major = 1; minor = 8; byte_order = le; };
clock { name = host; freq = 1000000000; absolute = true; };
typealias integer { size = 64; align = 8; signed = false; map = clock.host.value; } := time;
stream { event.header := struct { time timestamp; }; };
event { name = "bench:event"; fields := struct { u64 number; u64 size; }; };
)");
}

// As a recording has them, the markers come first among the lanes and the schemas.
void write_hvt(const std::string& path, int32_t pid, const std::vector<Sample>& samples) {
  TraceWriter file{OutputFile(path)};
  BatchBuilder writer(file);
  writer.define(TraceInfo{.start = kStart, .wall_clock_at_start = 1'700'000'000s});
  writer.define(MachineInfo{kHostMachine, "host"});
  writer.define(SourceInfo{.name = "app" + std::to_string(pid), .pid = Pid{pid}});
  writer.define(LaneInfo{.spec = {LaneKind::kMarkers}});
  const LaneId lane{1};
  writer.define(LaneInfo{lane});
  uint32_t schema = 0;
  for (const Schema& marker : marker_schemas()) writer.define(SchemaInfo{SchemaId{schema++}, marker});
  writer.define(
      SchemaInfo{SchemaId{schema}, {"bench", "event", EventKind::kInstant, {{"number"}, {"size"}}}});
  for (const Sample& sample : samples) {
    const Event event{sample.time, 0ns, sample.fields.data(), lane, SchemaId{schema},
                      Tid{pid},    2,   Route::kOrdered};
    writer.write({&event, 1});
  }
  const Ledger ledger{.produced = samples.size(), .written = samples.size()};
  writer.define(SourceStatus{.ledger = ledger, .ending = Ending::kStopped});
  writer.finish();
}

struct OrderCheck final : Consumer {
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) in_place += event.payload[0] == records++ ? 1U : 0U;
  }

  uint64_t records = 0;
  uint64_t in_place = 0;
};

// Each tool reads the same events from 16 traces in its own format, and writes its own format: hvtrace one
// compressed .hvt file, babeltrace2 uncompressed CTF. A counter has babeltrace2 writing nothing at all.
void merge_traces(benchmark::State& state) {
  measure(state, [&] {
    constexpr size_t kTraces = 16;
    const TempFolder folder;
    Words merge_arguments{"merge", "-o", folder / "all.hvt"};
    Words babeltrace{"babeltrace2"};
    {
      std::vector<std::vector<Sample>> traces(kTraces);
      generate(kTraces, [&](const Sample& sample) { traces[sample.lane].push_back(sample); });
      for (int32_t pid = 100; const std::vector<Sample>& samples : traces) {
        const std::string name = folder / std::to_string(++pid);
        write_ctf(babeltrace.emplace_back(name), samples);
        write_hvt(name + ".hvt", pid, samples);
        merge_arguments.insert(merge_arguments.end(), {"-i", name + ".hvt"});
      }
    }

    state.counters["hvtrace"] = rate_of(Words{built("bin/hvtrace")} + merge_arguments, kRecords, 5);
    OrderCheck check;
    TraceFile(folder / "all.hvt").replay(check);
    require(check.records == kRecords && check.in_place == kRecords, "the merge lost or misplaced records");
    if (const std::string release = released("bin/hvtrace"); !release.empty()) {
      state.counters["release_1.0"] = rate_of(Words{release} + merge_arguments, kRecords, 3);
    }

    cost_of(babeltrace + Words{"-c", "sink.utils.counter", "-p", "step=+0"}, folder / "counts");
    const std::string counts = read_file(folder / "counts").value_or("");
    require(counts.find(" " + std::to_string(kRecords) + " Event messages") != std::string::npos,
            "babeltrace2 did not count every event: " + counts);
    std::vector<double> rates;
    for (const char* output : {"first", "second", "third"}) {
      rates.push_back(rate_of(babeltrace + Words{"-o", "ctf", "-w", folder / output}, kRecords, 1));
    }
    state.counters["peer"] = median(rates);
    state.counters["peer_writing_nothing"] = rate_of(babeltrace + Words{"-o", "dummy"}, kRecords, 3);
  });
}
BENCHMARK(merge_traces)->Name("merge_16_files")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
